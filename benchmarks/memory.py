"""One memory budget holds, for a table and for a day's changes that are both far larger than it."""

from concurrent.futures import ThreadPoolExecutor

from measure import Figures, Setup, drain, seconds
from support.lake import hour
from workload import orders

BUDGET = 1 << 30
CLIENTS = 32


def _run(setup: Setup, rows: int, events: int) -> Figures:
    rows, whole_readers = rows // setup.shrink, CLIENTS // 2
    lake = orders(setup.data, rows, events // setup.shrink)

    def read(client: int) -> None:
        table = {"table": "shop.orders"}
        series = {"from": hour(6 + client / 10), "to": hour(27)}
        if client < whole_readers:
            drain(server, table | {"at": hour(27 - client / 2)}, rows)
        elif client == whole_readers:
            drain(server, table | series | {"interval": "12 hours"}, 2 * rows)
        else:
            drain(server, table | series | {"interval": "1 hour", "where": {"tenant": client}})

    with lake.serve("--memory", BUDGET, "--hot", "shop.recent=1") as server, ThreadPoolExecutor(CLIENTS) as pool:
        drain(server, {"table": "shop.recent"})
        together = seconds(lambda: list(pool.map(read, range(CLIENTS))))
        return {
            f"seconds for {CLIENTS} clients at once": together,
            "seconds for one more whole snapshot": seconds(lambda: read(0)),
            "peak resident memory / budget": server.peak_bytes() / BUDGET,
            "bytes fetched for the hot table afterwards": server.statistics(table="shop.recent")["bytes_fetched"],
        }


def large_table(setup: Setup) -> Figures:
    return _run(setup, 50_000_000, 500_000)


def every_row_updated(setup: Setup) -> Figures:
    return _run(setup, 10_000_000, 10_000_000)
