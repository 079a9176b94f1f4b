"""Literals at the edges of each of MySQL's types, and a table that holds them."""

from .followed import Followed

EDGES = {
    "tinyint": ["-128", "127"],
    "tinyint unsigned": ["0", "255"],
    "smallint": ["-32768", "32767"],
    "mediumint": ["-8388608", "-1", "8388607"],
    "mediumint unsigned": ["16777215"],
    "int(6) zerofill": ["7", "4294967295"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "bigint unsigned": ["18446744073709551615"],
    "year": ["0", "1901", "2000", "2155"],
    "decimal(65,30)": ["-" + "9" * 35 + "." + "9" * 30, "0." + "0" * 29 + "1", "0", "1000000000.000000001"],
    "decimal(9,9)": ["-0.000000001", "0.5"],
    "decimal(8,2) zerofill": ["0", "1.5"],
    "decimal(18,0)": ["-1", "100000000000000000"],
    "float": ["3.4028234e38", "1.17549435e-38", "0.1", "16777217"],
    "double": ["1.7976931348623157e308", "5e-324", "-0e0", "0.1"],
    "bit(1)": ["0", "1"],
    "bit(13)": ["4097"],
    "bit(64)": ["18446744073709551615"],
    "date": ["'1000-01-01'", "'9999-12-31'", "'0000-00-00'", "'2024-02-00'"],
    "datetime": ["'1000-01-01 00:00:00'", "'1970-01-01 00:00:00'", "0"],
    "datetime(1)": ["'1969-12-31 23:59:59.9'"],
    "datetime(6)": ["'9999-12-31 23:59:59.999999'"],
    "timestamp null": ["'1970-01-01 00:00:01'", "'2038-01-19 03:14:07'", "0"],
    "timestamp(3) null": ["'2024-02-29 12:00:00.999'"],
    **{
        f"time({digits})": ["'-838:59:59'", "'838:59:59'", "'-00:00:00.5'", "'-01:02:03.123456'", "'00:00:00.01'"]
        for digits in range(7)
    },
    "char(3)": ["''", "'a '", "'🙂'"],
    "char(255)": ["repeat('é', 255)"],
    "varchar(300)": ["'a \\0\"\\\\\\n '", "repeat('名', 300)"],
    "longtext": ["repeat('x', 70000)"],
    "varchar(9) charset latin1": ["x'80818d9fff'"],
    "varchar(9) charset sjis": ["x'5c7e815f81608740b1'"],
    "varchar(9) charset ujis": ["x'8fb0a1a4a2'"],
    "varchar(9) charset greek": ["x'a1a2a4e1'"],
    "varchar(9) charset gb18030": ["'€🙂测'"],
    "char(4) charset ucs2": ["'añ測 '"],
    "varchar(9) charset utf16le": ["'🙂a'"],
    "char(2) charset utf32": ["'🙂'"],
    "binary(4)": ["x''", "x'6100'", "x'00000001'"],
    "varbinary(300)": ["x''", "x'ff00'"],
    "tinyblob": ["x'00'"],
    "enum('a','b,c','it''s','é')": ["'b,c'", "'it''s'", "'é'", "'none of them'"],
    "enum('é','ü') charset latin1": ["'ü'"],
    "set('a','b','c','d','e','f','g','h','i')": ["''", "'i,a'"],
    "point": ["st_geomfromtext('point(35 139)', 4326)"],
    "json": [
        "'null'",
        """'{"bb": [1, -1, 1.0, 1e15, 1e-7, -0.0, 18446744073709551615], "c": "\\\\u0001\\\\u007f/é🙂", "": {}}'""",
        "json_array(1.50, -0.001, 100000000000000000000.0, date '2024-01-02', time '-100:00:00.25')",
        "json_array(cast('2024-01-02 03:04:05' as datetime), x'ff00', cast(repeat('x', 200) as binary), b'101')",
        "json_object('long', repeat('x', 70000), 'a', 1)",
    ],
}


def create_edges(database: Followed, key: str) -> None:
    columns = ", ".join(f"c{index} {declared}" for index, declared in enumerate(EDGES))
    database.run(f"set sql_mode = ''; create table t (id int {key}, {columns})")
    for row in range(max(map(len, EDGES.values())) + 1):
        values = ", ".join(edges[row] if row < len(edges) else "null" for edges in EDGES.values())
        database.run(f"insert t values ({row}, {values})")
