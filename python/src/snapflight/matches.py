"""Lookups that ask for each case by itself: by any columns, or passing over the cases that cannot be served."""

import dataclasses
from collections.abc import Mapping, Sequence

import pyarrow as pa

from .errors import IncompleteError, OutOfRangeError
from .receipts import Receipt, receipt
from .transport import Transport

# The request's field for each column that can say when a case is read.
_INSTANT_FIELDS = {"as_of": "at", "before": "before", "before_transaction": "before_transaction"}


def match_each(
    transport: Transport, request: Mapping[str, object], probes: pa.Table, by: Sequence[str], skip: bool
) -> pa.Table:
    """The rows of each probe in turn, with its number as `_case`. A probe that has none gets one row of nulls."""
    answers = []
    whole = Receipt.of_nothing()
    skipped = []
    for number, probe in enumerate(probes.to_pylist()):
        when = {_INSTANT_FIELDS[name]: value for name, value in probe.items() if name not in by}
        # As in a lookup by key, a missing value matches no row.
        where = {name: [] if probe[name] is None else [probe[name]] for name in by}
        asked = {**request, **when, "where": where, "require_complete": skip or None}
        try:
            rows = transport.retrying(lambda: transport.get(asked).table())  # noqa: B023 (it is called at once)
        except (OutOfRangeError, IncompleteError) as error:
            if not skip:
                raise
            skipped.append(f"case {number}: {error}")
            continue
        whole = whole.followed_by(receipt(rows))
        found = rows.num_rows > 0
        columns = {name: rows[name] if found else pa.nulls(1, rows[name].type) for name in rows.column_names}
        count = max(rows.num_rows, 1)
        answers.append(pa.table({**columns, "_found": [found] * count, "_case": [number] * count}))
    nothing = pa.table({"_found": pa.array([], pa.bool_()), "_case": pa.array([], pa.int64())})
    table = pa.concat_tables([*answers, nothing], promote_options="permissive")
    return table.replace_schema_metadata(dataclasses.replace(whole, skipped=skipped).metadata())
