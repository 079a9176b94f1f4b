"""Following a real MySQL, beside MySQL's own tools: the first read, the binlog, and a sandbox."""

import datetime as dt
import random
import statistics
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import snapflight
from backtest_lake import EXPORT_HOUR, Helpdesk
from measure import Figures, Setup, seconds, wait_until_idle
from support.followed import Followed, now, numbers
from support.lake import Lake, hour
from support.mysql import Mysql

ROWS, WRITE_SECONDS, WRITERS, TIMED_COMMITS = 1_000_000, 10, 2, 200
CASES = 1000
MOVES = 60
# The table and the transaction of sysbench's write-only load. A procedure runs it, so that no client holds MySQL back.
SCHEMA = """
    create table t (id int primary key, k int not null, c char(120) not null, pad char(60) not null, key (k));
    create table ticks (id int primary key);
    create procedure write_for(seconds int, first int, count int) begin
        declare until datetime(6) default sysdate(6) + interval seconds second;
        declare a, b, c int;
        while sysdate(6) < until do
            set a = first + floor(rand() * count), b = first + floor(rand() * count), c = first + floor(rand() * count);
            start transaction;
            update t set k = k + 1 where id = a;
            update t set t.c = left(sha2(rand(), 512), 119) where id = b;
            delete from t where id = c;
            insert t values (c, a, left(sha2(rand(), 512), 119), left(sha2(rand(), 256), 59));
            commit;
        end while;
    end
"""


def _client(program: str, mysql: Mysql) -> list[str]:
    return [program, "--no-defaults", "--user=root", "--host=127.0.0.1", f"--port={mysql.port}"]


def _write(database: Followed, duration: int, rows: int, writers: int) -> None:
    def write(number: int) -> None:
        share = rows // writers
        database.mysql.session(database.name).run(f"call write_for({duration}, {number * share + 1}, {share})")

    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(write, range(writers)))


def _delay(database: Followed, tick: int) -> float:
    """Seconds from a commit until a read that does not ask to wait shows it."""
    database.run(f"insert ticks values ({tick})")
    committed = time.perf_counter()
    while not database.server.get(table="ticks", where={"id": tick}):
        time.sleep(0.005)
    return time.perf_counter() - committed


def follow_mysql(setup: Setup) -> Figures:
    rows = ROWS // setup.shrink
    with (
        tempfile.TemporaryDirectory() as folder,
        Mysql(Path(folder), "--innodb-buffer-pool-size=1G") as mysql,
        Followed(mysql, Path(folder, "state")) as database,
    ):
        database.run(SCHEMA)
        database.run(
            f"insert t {numbers(rows)} select i, i % 9973, left(sha2(i, 512), 119), left(sha2(i, 256), 59) from n"
        )
        dump = [*_client("mysqldump", mysql), "--single-transaction", "--set-gtid-purged=off", database.name]
        dumping = seconds(lambda: subprocess.run([*dump, f"--result-file={folder}/dump.sql"], check=True))
        reading = seconds(database.start)

        database.kill()
        writing = seconds(lambda: _write(database, WRITE_SECONDS, rows, WRITERS))
        following = seconds(database.start)
        totals = "select count(*), sum(k) from t"
        if database.server.sql(totals, as_of=now(), wait=60, require_complete=True) != database.run(totals):
            raise SystemExit("the table differs from MySQL's")

        load = threading.Thread(target=_write, args=(database, TIMED_COMMITS // 4, rows, 1))
        load.start()
        delays = [_delay(database, tick) for tick in range(TIMED_COMMITS) if load.is_alive()]
        load.join()
    return {
        "first read, seconds": reading,
        "mysqldump / first read": dumping / reading,
        "time to write a binlog / time to follow it": writing / following,
        "commit to readable beside one writer, median seconds": statistics.median(delays),
        "commit to readable beside one writer, p99 seconds": statistics.quantiles(delays, n=100)[98],
    }


def sandbox_moves(setup: Setup) -> Figures:
    """The cases are spread over the backtest's database, and the first of them are visited in time order."""
    helpdesk = Helpdesk.generated(setup.data, 20_000 // setup.shrink, 60)
    chance = random.Random(0)
    instants: list[dt.datetime] = sorted(
        hour(chance.uniform(EXPORT_HOUR + 1, 24 * helpdesk.days)) for _ in range(CASES)
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        Lake(helpdesk.root).serve("--memory", "1GiB", "--poll-interval", "10s") as server,
    ):
        dump = Path(folder, "shop.sql")
        tables = ["accounts", "tickets", "messages"]
        server.cli(
            "restore", *(f"shop.{table}" for table in tables), "--at", instants[0], "--dump", dump
        ).check_returncode()
        wait_until_idle(server)
        with Mysql(Path(folder), "--innodb-buffer-pool-size=1G") as mysql, dump.open() as script:
            piping = seconds(lambda: subprocess.run(_client("mysql", mysql), stdin=script, check=True))
        with snapflight.connect(server.location).sandbox("shop", tables=tables) as box:
            loading = seconds(lambda: box.move(instants[0]))
            moves = [seconds(lambda: box.move(instant)) for instant in instants[1 : MOVES + 1]]  # noqa: B023
    return {
        "first load, seconds": loading,
        "mysql < dump / first load": piping / loading,
        "a move, median seconds": statistics.median(moves),
        "a move, mean seconds": statistics.mean(moves),
        "the slowest move, seconds": max(moves),
    }
