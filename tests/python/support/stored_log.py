"""Reads the commits that a server has stored in a local folder."""

import json

from .lake import Json, Lake


def commits(lake: Lake, log: str) -> list[Json]:
    paths = sorted(lake.state.glob(f"{log}/commits/*.json"))
    return [json.loads(path.read_text())["content"] for path in paths]


def live_segments(lake: Lake) -> list[Json]:
    segments: dict[str, Json] = {}
    for commit in commits(lake, "sources/main"):
        for replaced in commit["replaced"]:
            del segments[replaced]
        segments |= {segment["id"]: segment for segment in commit["segments"]}
    return list(segments.values())


def written_bases(lake: Lake) -> list[Json]:
    return [base for commit in commits(lake, "managed") for base in commit.get("written_bases", [])]
