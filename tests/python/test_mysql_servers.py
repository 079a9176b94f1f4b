"""`serve --mysql` and `doctor --mysql` against servers that restart, fail over, purge, and have accounts and TLS."""

import pyarrow as pa
import pytest

from support.followed import Followed, now
from support.mysql import NO_GTIDS
from support.server import Server, eventually, run

TABLE = "create table t (id int primary key, v int); insert t values (1, 1), (2, 2)"


@pytest.fixture(scope="module")
def plain_mysql(new_mysql):
    with new_mysql(*NO_GTIDS, "--lower-case-table-names=1") as server:
        yield server


@pytest.mark.parametrize(
    "loss", ["flush binary logs; purge binary logs before now() + interval 1 day", "reset binary logs and gtids"]
)
def test_a_binlog_that_is_gone_is_a_gap_and_a_new_read(plain_mysql, tmp_path, loss):
    with Followed(plain_mysql, tmp_path) as database:
        database.run(f"{TABLE}; create table gone (id int primary key); do sleep(1)")
        database.start()
        first = now()
        database.rows("t")
        database.kill()
        database.run("delete from t where id = 1; drop table gone")
        in_gap = now()
        # The file grows beyond the place that the log has, under the name that it had.
        eventually(lambda: database.run(loss) is not None and len(database.run("show binary logs")) == 1)
        database.run(
            "create table filler (id int primary key, b longblob); insert filler values (1, repeat('x', 99999))"
        )
        database.start()
        assert database.rows("t") == [(2, 2)] and database.rows("t", first) == [(1, 1), (2, 2)]
        with pytest.raises(pa.ArrowException, match="the binlog lost events"):
            database.rows("t", in_gap)
        with pytest.raises(pa.ArrowException, match="cannot be served"):
            database.rows("gone")


def test_a_restart_of_mysql_is_waited_out_and_names_are_folded(plain_mysql, tmp_path):
    with Followed(plain_mysql, tmp_path) as database:
        database.run(TABLE)
        database.start()
        first = now()
        database.rows("t")
        plain_mysql.stop()
        database.start()
        assert database.server.rows("t", at=first, require_complete=True) == [(1, 1), (2, 2)]
        plain_mysql.start()
        database.reconnect()
        database.run("alter table T add w int default 3; rename table T to Other; delete from OTHER where id = 1")
        assert database.rows("other") == [(2, 2, 3)] and database.base_count("other") == 0


def test_a_replica_is_followed_by_its_sources_times_and_takes_over_with_no_gap(new_mysql, tmp_path):
    with new_mysql("--server-id=1") as source, new_mysql("--server-id=2", "--read-only") as replica:
        source.run("flush binary logs; flush binary logs; flush binary logs")
        replica.run(
            f"change replication source to source_host = '127.0.0.1', source_port = {source.port}, "
            "source_user = 'root', source_auto_position = 1; start replica"
        )

        def await_replica():
            ((executed,),) = source.run("select @@gtid_executed")
            assert replica.run(f"select wait_for_executed_gtid_set('{executed}', 60)") == [(0,)]

        with Followed(source, tmp_path / "source") as database:
            database.run(TABLE)
            await_replica()
            database.start()
            with Server("serve", "--mysql", replica.url, "--state", tmp_path / "replica") as of_replica:
                replica.run("stop replica sql_thread")
                database.run("set gtid_next = 'automatic:tagged'; update t set v = 10 where id = 1")
                lagging = now()
                assert of_replica.get(table="t", at=lagging, wait=1.5).schema.metadata[b"complete"] == b"false"
                replica.run("start replica")
                assert of_replica.rows("t", at=lagging, wait=60, require_complete=True) == [(1, 10), (2, 2)]

            database.rows("t")
            database.kill()
            database.run("set gtid_next = automatic; update t set v = 20 where id = 2")
            unread = now()
            await_replica()
            source.stop()
            replica.run("stop replica; set global read_only = off")
            database.mysql = replica
            database.reconnect()
            database.run("insert t values (3, 3)")
            database.start()
            assert database.rows("t") == [(1, 10), (2, 20), (3, 3)]
            assert database.rows("t", unread) == [(1, 10), (2, 20)] and database.base_count("t") == 1


@pytest.fixture
def account(followed):
    """The URL of an account that needs TLS and a password, and has no rights."""
    followed.run(f"{TABLE}; create user {followed.name} identified by 'p@ss w0rd' require ssl")
    return f"mysql://{followed.name}@127.0.0.1:{followed.mysql.port}"


def test_doctors_statements_make_an_account_fit_and_the_password_shows_nowhere(followed, account, tmp_path):
    secret = {"MYSQL_PWD": "p@ss w0rd", "XDG_DATA_HOME": str(tmp_path)}
    chosen = ("--mysql-tables", f"{followed.name}.*")
    report = run("doctor", "--mysql", account, *chosen, env=secret)
    assert report.returncode == 1 and "lacks REPLICATION SLAVE" in report.stdout
    for line in report.stdout.splitlines():
        if line.strip().startswith("GRANT"):
            followed.run(line)
    assert run("doctor", "--mysql", account, *chosen, env=secret).returncode == 0

    with Server("serve", "--mysql", account, *chosen, env=secret) as server:
        assert server.rows("t", require_complete=True) == [(1, 1), (2, 2)]
        assert "w0rd" not in server.log()
    stored = list((tmp_path / "snapflight" / f"127.0.0.1-{followed.mysql.port}").rglob("*.json"))
    assert stored and not any("w0rd" in file.read_text() for file in stored)


def test_a_connection_that_fails_says_why_and_never_the_password(followed, account, tmp_path):
    (password := tmp_path / "password").write_text("p@ss w0rd\n")
    authority = followed.mysql.folder / "mysql/ca.pem"
    for url, cause in [
        (f"{account}?ssl-mode=disabled", "Access denied"),
        (f"{account}?ssl-mode=verify_ca", "UnknownIssuer"),
        (f"{account}?ssl-mode=verify_identity&ssl-ca={authority}", "not valid for name"),
        (f"{account}?ssl-mode=required", "REPLICATION CLIENT"),
        (account.replace("@", ":p#ss w0rd@"), "the MySQL URL cannot be read"),
    ]:
        ended = run(
            "serve",
            "--mysql",
            url,
            "--mysql-password-file",
            password,
            "--state",
            tmp_path / "state",
            "--listen=127.0.0.1:0",
        )
        assert ended.returncode == 1 and cause in ended.stderr and "w0rd" not in ended.stderr, ended.stderr


def test_a_server_whose_binlog_lacks_rows_is_refused_with_the_fix(followed):
    followed.run("set global binlog_row_image = minimal")
    try:
        ended = run(*followed.arguments("--listen=127.0.0.1:0"))
    finally:
        followed.run("set global binlog_row_image = full")
    assert ended.returncode == 1 and "SET PERSIST binlog_row_image = 'FULL';" in ended.stderr


def test_one_source_takes_the_binlog_or_debeziums_events(followed):
    followed.start()
    followed.kill()
    ended = run("serve", "--push", "--state", followed.state, "--listen=127.0.0.1:0")
    assert ended.returncode == 1 and "both the binlog's events and Debezium's" in ended.stderr
