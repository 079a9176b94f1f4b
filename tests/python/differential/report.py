"""Prints failing seeds as they come, and the shares of the verdicts at the end."""

import re
from collections import Counter, defaultdict

from .comparison import Outcome, SeedResult, Verdict
from .recording import Row

# Checks of tables that did not exist are no part of a share, unless they fail.
COUNTED = (Verdict.COMPLETE, Verdict.FLAGGED, Verdict.REFUSED, Verdict.WRONG, Verdict.ERROR)
# Names, instants and numbers, which tell apart reasons of one kind.
PARTICULARS = re.compile(r'"[^"]*"|`[^`]*`|\S*\d\S*')
REASONS_SHOWN = 12


class Report:
    def __init__(self) -> None:
        self.seed_count = 0
        self.failing_seeds: list[int] = []
        self._verdicts: defaultdict[str, Counter[Verdict]] = defaultdict(Counter)
        self._reasons: Counter[str] = Counter()

    @property
    def complete_share(self) -> float:
        total = self._total()
        return total[Verdict.COMPLETE] / max(answer_count(total), 1)

    def add(self, result: SeedResult) -> None:
        self.seed_count += 1
        for outcome in result.outcomes:
            self._verdicts[result.record.scenario][outcome.verdict] += 1
            if outcome.verdict in (Verdict.FLAGGED, Verdict.REFUSED):
                self._reasons[f"{outcome.verdict}: {PARTICULARS.sub('_', outcome.reason)[:150]}"] += 1
        failures = [outcome for outcome in result.outcomes if outcome.is_failure]
        if failures:
            self.failing_seeds.append(result.record.seed)
            print_failure(result, failures)

    def print_summary(self) -> None:
        print("\nThe commonest reasons for an answer that is not complete:")
        for reason, count in self._reasons.most_common(REASONS_SHOWN):
            print(f"{count:7} {reason}")
        print(f"\n{'scenario':10}{'answers':>9}" + "".join(f"{verdict:>18}" for verdict in COUNTED))
        for scenario, verdicts in [*sorted(self._verdicts.items()), ("all", self._total())]:
            count = answer_count(verdicts)
            shares = "".join(f"{verdicts[own]:10} {verdicts[own] / max(count, 1):7.1%}" for own in COUNTED)
            print(f"{scenario:10}{count:9}{shares}")
        print(f"\n{self.seed_count} seeds, of which {len(self.failing_seeds)} fail", *sorted(self.failing_seeds))

    def _total(self) -> Counter[Verdict]:
        return sum(self._verdicts.values(), Counter())


def answer_count(verdicts: Counter[Verdict]) -> int:
    return sum(verdicts[verdict] for verdict in COUNTED)


def print_failure(result: SeedResult, failures: list[Outcome]) -> None:
    """Prints the statements up to a seed's first failure, and the rows that differ there."""
    first = failures[0]
    check = first.check
    print(f"\nFAIL seed {result.record.seed} in {result.batch}: {len(failures)} of its answers")
    for entry in result.record.entries:
        if entry.at <= check.at:
            print(f"  {entry.at[11:26]} {entry.text}")
    print(f"  {first.verdict}: {check.table} at {check.at} {first.reason}")
    if first.verdict is Verdict.WRONG:
        print_side("MySQL", check.columns, [row for row in check.rows if row not in first.rows])
        print_side("snapflight", first.columns, [row for row in first.rows if row not in check.rows])


def print_side(name: str, columns: list[str], rows: list[Row]) -> None:
    print(f"  only in {name}: {columns or 'no such table'}", *rows, sep="\n    ", flush=True)
