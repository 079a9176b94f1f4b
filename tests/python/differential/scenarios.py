"""What the connector and the exports do while a workload runs. Time is counted in rounds, each an hour long."""

from collections.abc import Mapping
from dataclasses import dataclass, field

ROUNDS = 24


@dataclass(frozen=True)
class Run:
    """A connector that follows MySQL during some rounds."""

    rounds: range
    snapshot_mode: str = "initial"
    # Whether it has the offsets of the run before it. If not, the changes between the two are lost.
    resumes: bool = False


@dataclass(frozen=True)
class Scenario:
    name: str
    runs: tuple[Run, ...]
    # The rounds at whose end an export starts.
    exports: tuple[int, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)


WITH_SCHEMAS = {"converter.schemas.enable": "true"}
WITH_MARKERS = {"provide.transaction.metadata": "true", "heartbeat.interval.ms": "500"}
OTHER_MODES = {
    "decimal.handling.mode": "string",
    "bigint.unsigned.handling.mode": "precise",
    "tombstones.on.delete": "false",
}

SCENARIOS = (
    Scenario("log", (Run(range(ROUNDS)),)),
    Scenario("exports", (Run(range(ROUNDS)),), exports=(6, 12, 18), settings=WITH_MARKERS),
    Scenario("snapshots", (Run(range(2, 12)), Run(range(14, ROUNDS))), settings=WITH_SCHEMAS),
    Scenario("no-data", (Run(range(1, 12), "no_data"), Run(range(13, ROUNDS), "no_data")), exports=(4, 16)),
    Scenario(
        "restart",
        (Run(range(1, 8)), Run(range(12, ROUNDS), resumes=True)),
        exports=(10, 17),
        settings=WITH_SCHEMAS | OTHER_MODES,
    ),
    Scenario("reset", (Run(range(9)), Run(range(10, ROUNDS))), exports=(5, 11, 19), settings=WITH_MARKERS),
)


def scenario_of(seed: int) -> Scenario:
    """A seed has the same scenario, statements and exports whichever seeds run beside it."""
    return SCENARIOS[seed % len(SCENARIOS)]
