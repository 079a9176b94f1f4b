"""Prints and draws the ratios to the peer. A line of stdin is a run: first with integer keys, then with text keys."""

import json
import statistics
import sys

import matplotlib
from matplotlib.figure import Figure


def main(picture: str) -> None:
    runs = [json.loads(line) for line in sys.stdin]
    halves = {"integer keys": runs[: len(runs) // 2], "text keys": runs[len(runs) // 2 :]}
    jobs, figure = list(runs[0]), Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for shift, (label, own) in zip((-0.2, 0.2), halves.items(), strict=True):
        ratios = [[run[job] for run in own] for job in jobs]
        for job, each in zip(jobs, ratios, strict=True):
            print(f"{label:14}{job:10}{statistics.median(each):6.2f}  ({min(each):.2f} to {max(each):.2f})")
        places = [place + shift for place in range(len(jobs))]
        axes.bar_label(axes.barh(places, list(map(statistics.median, ratios)), 0.4, label=label), fmt="%.1f", padding=3)
    axes.set_yticks(range(len(jobs)), jobs)
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Peer / snapflight. Right of the line, snapflight is ahead")
    axes.legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "snapflight"}):
        figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    main(sys.argv[1])
