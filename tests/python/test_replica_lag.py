"""A reader that is behind the writer on a managed table says so."""

import datetime as dt

import pyarrow as pa
import pytest


@pytest.mark.parametrize("names_instant", [False, True])
def test_a_lagging_reader_refuses_to_call_a_managed_table_complete(lake, names_instant):
    with lake.with_invoices().serve() as writer:
        writer.get(sql="create table shop.notes (id int)")
        with lake.serve("--reader", "--poll-interval", "1h") as reader:
            writer.get(sql="insert into shop.notes values (1)")
            instant = {"at": dt.datetime.now(dt.UTC)} if names_instant else {}
            with pytest.raises(pa.ArrowException, match="behind the writer"):
                reader.rows("shop.notes", require_complete=True, **instant)
            assert reader.rows("shop.notes", require_complete=True, **instant) == [(1,)]
