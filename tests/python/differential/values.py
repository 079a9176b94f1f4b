"""Random column types, and random SQL literals for them.

What Debezium's events lose without a sign is left out, since no reader could be right about it:
- A zero date in a NOT NULL column that has a default. Debezium writes the default.
- The JSON null that MySQL puts in the older rows of a NOT NULL column. Debezium writes `{}`.
"""

import re
from random import Random

from .tables import INTEGERS, Column

# A type is mostly changed to another of its family.
FAMILIES = (
    ("tinyint", "smallint", "mediumint", "int", "bigint", "tinyint unsigned", "int unsigned", "bigint unsigned"),
    ("int", "decimal(5,0)", "decimal(8,2)", "decimal(12,2)", "decimal(20,4)", "decimal(50,10)"),
    ("float", "double", "decimal(12,2)"),
    ("char(4)", "varchar(3)", "varchar(20)", "varchar(300)", "text"),
    ("binary(4)", "varbinary(2)", "varbinary(20)", "blob"),
    ("date", "datetime", "datetime(3)", "datetime(6)", "timestamp", "timestamp(6)"),
    ("time", "time(3)", "time(6)"),
    ("enum('new','paid')", "enum('new','paid','void')", "enum('void','paid','new')", "varchar(20)"),
    ("set('a','b')", "set('a','b','c')", "set('c','a','b')"),
    ("json", "text"),
    ("bit(1)", "bit(5)", "bit(12)"),
    ("year", "smallint"),
)
# MySQL takes only an expression as the default of these.
NO_LITERAL_DEFAULT = ("text", "blob", "json")
DATES = ("date", "datetime", "timestamp")
INTEGER_BITS = dict(zip(INTEGERS, (8, 16, 24, 32, 64), strict=True))

TEXTS = (
    "",
    "a",
    "Ab",
    "b ",
    " c",
    "it's",
    "NULL",
    "12",
    "-7",
    "1.50",
    "new",
    "paid",
    "é",
    "名前",
    "🙂",
    "a longer text",
)
DOCUMENTS = ("{}", "[]", "null", "7", '"é"', '{"zz": 1, "a": [1.5, true, null]}', '[1e30, 2.0, {"k": "v"}]')
DAYS = ("2024-02-29", "2025-12-31", "1999-01-01", "1970-01-02", "2037-06-15")
DISTANT_DAYS = ("1000-01-01", "1969-12-31", "9999-12-30")
TIMES_OF_DAY = ("00:00:00", "12:34:56", "23:59:59")
FRACTIONS = ("", ".5", ".123", ".499999", ".999999")


def random_type(chance: Random) -> str:
    return chance.choice(chance.choice(FAMILIES))


def changed_type(chance: Random, column: Column) -> str:
    families = [family for family in FAMILIES if column.type in family]
    if not families or chance.random() < 0.15:
        return random_type(chance)
    return chance.choice(chance.choice(families))


def declaration(chance: Random, name: str, type_: str, *, may_hold_zero_dates: bool = False) -> str:
    """A column's definition, perhaps with NOT NULL and a default."""
    column = Column(name, type_)
    is_required = chance.random() < 0.3 and type_ != "json"
    text = f"{name} {type_} not null" if is_required else f"{name} {type_}"
    if column.base_type in NO_LITERAL_DEFAULT or chance.random() < 0.5:
        return text
    default = literal(chance, column)
    if is_required and may_hold_zero_dates and column.base_type in DATES:
        return text
    return f"{text} default {default}"


def literal(chance: Random, column: Column) -> str:
    if column.base_type in INTEGERS:
        return str(integer(chance, column))
    labels = re.findall(r"'(\w+)'", column.type)
    match column.base_type:
        case "decimal":
            return f"{chance.randint(-999, 999)}.{chance.choice(('0', '5', '25', '005', '9999'))}"
        case "float" | "double":
            return chance.choice(("0", "1.5", "-0.1", "2.675", "1e10", "123.456"))
        case "char" | "varchar" | "text" | "mediumtext" | "longtext":
            text = chance.choice(TEXTS)[: min(column.sizes, default=None)]
            return "'" + text.replace("'", "''") + "'"
        case "binary" | "varbinary" | "blob" | "mediumblob" | "longblob":
            return f"x'{chance.choice(('', '00', '61', 'ff01', '6100'))}'"
        case "date":
            return f"'{chance.choice(DAYS + DISTANT_DAYS)}'"
        case "datetime" | "timestamp":
            days = DAYS + DISTANT_DAYS if column.base_type == "datetime" else DAYS
            return f"'{chance.choice(days)} {chance.choice(TIMES_OF_DAY)}{chance.choice(FRACTIONS)}'"
        case "time":
            return f"'{chance.choice((*TIMES_OF_DAY, '-01:02:03', '100:00:00'))}{chance.choice(FRACTIONS)}'"
        case "enum":
            return f"'{chance.choice(labels)}'"
        case "set":
            return f"'{','.join(label for label in labels if chance.random() < 0.5)}'"
        case "json":
            return f"'{chance.choice(DOCUMENTS)}'"
        case "bit":
            return f"b'{chance.getrandbits(column.sizes[0]):b}'"
        case "year":
            return chance.choice(("0", "1901", "2025", "2155"))
        case _:
            raise ValueError(f"no literals for the type {column.type}")


def integer(chance: Random, column: Column) -> int:
    """A small number, or now and then one at an edge of the type."""
    span = 1 << INTEGER_BITS[column.base_type]
    lowest = 0 if column.is_unsigned else -span // 2
    if chance.random() < 0.15:
        return chance.choice((lowest, lowest + span - 1))
    return chance.randint(max(lowest, -20), 100)
