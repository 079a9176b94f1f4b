"""Makes one query from one seed."""

import random
import re
from dataclasses import dataclass

from .grammar import AGGREGATES, FORMS, LITERALS, WINDOWS, WORDS, forms
from .tables import COLUMNS

KINDS = "nnnsssddtjcx"
LITERAL_SHARE = 0.3
# How often a number or a text stands where the other is expected.
MISMATCH_SHARE = 0.04

# In a shape, a capital letter asks for a form that is not just a column or a literal.
# `{u.n}` is an expression on the table `u`. A shape has ORDER BY at its end only if that fixes the order.
SHAPES = {
    "value": forms("select id, {A} from t"),
    "filter": forms("select id from t where {C}"),
    "order": forms("""
        select id from t order by {k}, id ; select id from t order by {k} desc, {k}, id limit 2, 5
    """),
    "group": forms("""
        select min(id), {aggregate} from t group by {k} ; select {aggregate} from t where {c}
        select count(*) from (select distinct {k} from t) as d
        select flag, tiny, {aggregate} from t group by flag, tiny with rollup
        select min(id) from t group by {k} having count(*) > 1
    """),
    "window": forms("select id, {window} from t"),
    "join": forms("""
        select t.id, u.id from t join u on {t.s} = {u.s} ; select t.id, u.id from t left join u on {t.n} = {u.n}
        select t.id, u.id from t join u on {t.d} < {u.d} and {u.c}
        select count(*) from (select {t.s} from t union select {u.s} from u) as both_tables
    """),
    "subquery": forms("""
        select id from t where {t.s} in (select {u.s} from u)
        select id from t where {t.n} not in (select {u.n} from u)
        select id from t where exists (select 1 from u where {u.s} = {t.s}) or {t.c}
        select id, (select count(*) from u where {u.n} < {t.n}) from t
        select id, (select {u.a} from u where u.flag = t.flag order by u.id desc limit 1) from t
    """),
}
SHAPE_WEIGHTS = {"value": 10, "filter": 4, "order": 1, "group": 3, "window": 1, "join": 1, "subquery": 1}


@dataclass(frozen=True)
class Query:
    seed: int
    shape: str
    sql: str

    @property
    def is_ordered(self) -> bool:
        return self.shape == "order"


class Generator:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._chance = random.Random(seed)

    def query(self) -> Query:
        (shape,) = self._chance.choices(list(SHAPE_WEIGHTS), list(SHAPE_WEIGHTS.values()))
        depth = self._chance.choice([0, 0, 1, 1, 2] if shape in ("value", "filter") else [0, 0, 1])
        return Query(self._seed, shape, self._fill(self._chance.choice(SHAPES[shape]), depth, ""))

    def _fill(self, form: str, depth: int, table: str) -> str:
        def replacement(found: re.Match[str]) -> str:
            return self._expand(found["name"], depth, found["table"] or table)

        return re.sub(r"\{(?P<table>[tu]\.)?(?P<name>[a-zA-Z]+)\}", replacement, form)

    def _expand(self, name: str, depth: int, table: str) -> str:
        choice = self._chance.choice
        match name:
            case "aggregate":
                return self._fill(choice(AGGREGATES), depth, table)
            case "window":
                return self._fill(choice(WINDOWS), depth, table)
            case "doc":
                return f"{table}doc"
            case "k":
                return self._key(depth, table)
            case "a" | "A":
                return self._expand(choice(KINDS.upper() if name == "A" else KINDS), depth, table)
            case _ if name in WORDS:
                return choice(WORDS[name])
            case _ if name.isupper():
                return self._fill(choice(FORMS[name.lower()]), depth, table)
        return self._operand(name, depth, table)

    def _key(self, depth: int, table: str) -> str:
        """A key is no literal, which would be a position, and no JSON, whose arrays MySQL does not sort."""
        if depth == 0:
            return table + self._chance.choice([column.name for column in COLUMNS if column.kind != "j"])
        return self._fill(self._chance.choice(FORMS[self._chance.choice("nssdtc")]), depth - 1, table)

    def _operand(self, kind: str, depth: int, table: str) -> str:
        chance = self._chance
        if kind in "ns" and chance.random() < MISMATCH_SHARE:
            kind = "s" if kind == "n" else "n"
        own_kind = "d" if kind == "e" else kind
        if depth > 0 and chance.random() < 0.6:
            return self._fill(chance.choice(FORMS[own_kind]), depth - 1, table)
        if kind == "c":
            return self._fill(chance.choice(["({n} > {n})", "({s} = {s})", "({d} is null)"]), 0, table)
        if chance.random() < LITERAL_SHARE:
            return chance.choice(LITERALS[kind])
        return table + chance.choice([column.name for column in COLUMNS if column.kind == own_kind])
