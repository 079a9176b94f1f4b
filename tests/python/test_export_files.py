"""An export is used only with all of its files, and only with the events of its own cluster."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.server import eventually
from support.snapshots import complete_rows, receipt, why_incomplete

ALL = [(key,) for key in range(10, 50)]


def write_part(folder, number, keys=None):
    path, draft = folder / f"part-{number:05}.gz.parquet", folder / ".draft"
    pq.write_table(pa.table({"id": keys or range(10 * number + 10, 10 * number + 20)}), draft, compression="none")
    return draft.replace(path)


def export_in_parts(lake, at, parts=4):
    """Exports the first parts of a table of four, and gives their folder."""
    folder = lake.export(at, t={"id": [0]}) / "shop/shop.t/1"
    (folder / "part-00000.gz.parquet").unlink()
    for number in range(parts):
        write_part(folder, number)
    return folder


def edit_manifest(task, pattern, edit):
    path = next(task.glob(pattern))
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))


def export_of_cluster(lake, at, cluster, **tables):
    arn = f"arn:aws:rds:us-east-1:123456789012:cluster:{cluster}"
    edit_manifest(lake.export(at, **tables), "export_info_*", lambda info: info.update(sourceArn=arn))


@pytest.mark.parametrize(
    "damage",
    [
        lambda part: part.unlink(),
        lambda part: part.write_bytes(b""),
        lambda part: write_part(part.parent, 2, range(60, 70)),
        lambda part: shutil.copy(part, part.with_name("part-00002 copy.gz.parquet")),
    ],
    ids=["deleted", "emptied", "replaced", "copied"],
)
def test_a_part_that_changes_after_the_first_read_is_an_error(lake, damage):
    folder = export_in_parts(lake, 4)
    lake.write([lake.tick(0), lake.tick(9)])
    with lake.serve() as server:
        assert complete_rows(server, "t", 5) == ALL
        eventually(lambda: any(lake.state.rglob("parts/*/*.json")))
    damage(folder / "part-00002.gz.parquet")
    with lake.serve() as server, pytest.raises(pa.ArrowException, match=r"damaged: .*(lost or changed 1|same file)"):
        server.rows("t")


def test_an_export_is_read_again_when_it_grows(lake):
    folder = export_in_parts(lake, 4, parts=1)
    lake.write([lake.tick(0), lake.tick(9)])
    with lake.serve() as server:
        assert len(server.rows("t")) == 10
        for number in (1, 2, 3):
            write_part(folder, number)
        eventually(lambda: complete_rows(server, "t", 5) == ALL)


def test_an_export_is_not_used_while_its_success_file_is_awaited(lake):
    (export_in_parts(lake, 4) / "_SUCCESS").touch()
    folder = export_in_parts(lake, 28, parts=1)
    lake.write([lake.tick(0), lake.tick(40)])
    with lake.serve() as server:
        assert complete_rows(server, "t", 30) == ALL and receipt(server, "t", 30)["exports"] == ["task-4"]
        for number in (1, 2, 3):
            write_part(folder, number)
        (folder / "_SUCCESS").touch()
        eventually(lambda: receipt(server, "t", 30)["exports"] == ["task-28"])
        assert complete_rows(server, "t", 30) == ALL


def test_a_table_with_fewer_files_than_its_manifest_has_partitions_is_not_used(lake):
    def state_partitions(manifest):
        manifest["perTableStatus"][0]["tableStatistics"]["partitioningInfo"] = {"numberOfPartitions": 4}

    export_in_parts(lake, 4)
    edit_manifest(export_in_parts(lake, 28, parts=3).parents[2], "export_tables_info_*", state_partitions)
    lake.write([lake.tick(0), lake.tick(40)])
    with lake.serve() as server:
        assert complete_rows(server, "t", 30) == ALL


@pytest.mark.parametrize("parts", [0, 3])
def test_missing_parts_are_flagged_where_the_export_before_shows_them(lake, parts):
    (export_in_parts(lake, 4) / "_SUCCESS").touch()
    folder = export_in_parts(lake, 28, parts)
    (folder / "_SUCCESS").touch()
    declare_id = {"schemaMetadata": {"originalTypeMappings": [{"columnName": "id", "originalType": "bigint"}]}}
    edit_manifest(folder.parents[2], "export_tables_info_*", lambda info: info["perTableStatus"][0].update(declare_id))
    lake.write([lake.tick(0), lake.event(6, "t", {"id": 11}, {"id": 11}), lake.tick(40)])
    with lake.serve() as server:
        eventually(lambda: "fewer files" in why_incomplete(server, "t", 30))
        for number in range(parts, 4):
            write_part(folder, number)
        eventually(lambda: complete_rows(server, "t", 30) == complete_rows(server, "t", 20) == ALL)


def test_two_clusters_under_one_prefix_are_flagged_until_one_is_named(lake):
    export_of_cluster(lake, 4, "live", t={"id": [1]})
    export_of_cluster(lake, 5, "staging", t={"id": [7]}, other={"id": [1]})
    lake.write([lake.tick(0), lake.event(6, "t", None, {"id": 2}), lake.tick(9)])
    with lake.serve() as server:
        assert all("several clusters" in why_incomplete(server, table, 7) for table in ("t", "other"))
    with lake.serve("--export-cluster", "live") as server:
        assert complete_rows(server, "t", 7) == [(1,), (2,)]


def test_a_cluster_that_takes_over_from_another_is_trusted_once_it_is_verified(lake):
    export_of_cluster(lake, 4, "blue", t={"id": [1]})
    export_of_cluster(lake, 28, "green", t={"id": [1, 2]})
    lake.write([lake.tick(0), lake.event(6, "t", None, {"id": 2}), lake.tick(40)])
    with lake.serve() as server:
        eventually(lambda: complete_rows(server, "t", 30) == [(1,), (2,)])
