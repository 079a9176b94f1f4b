"""The expressions that queries are made of. In a form, each letter in braces stands for an expression of that kind.

n: number, s: text, d: date or datetime, t: time, j: JSON, c: condition, x: bytes, a: any of those.
e: a date or datetime that is not a text. MySQL would make a text of a sum with one, where snapflight makes a date.
The other names in braces are those of `WORDS`.
"""

from .tables import CLOCKS, DATES, TEXTS, literal


def forms(text: str) -> list[str]:
    return [form.strip() for line in text.strip().splitlines() for form in line.split(" ; ")]


LITERALS = {
    "n": forms("0 ; 1 ; 2 ; 3 ; -1 ; 7 ; 12 ; 100 ; 0.5 ; 2.5 ; -1.25 ; 12.00 ; 1e0 ; 2.5e0 ; true ; null"),
    "s": [literal(text) for text in TEXTS],
    "d": [*map(literal, DATES), "'2024-02-29 12:00:00'", "'2024-12-30 23:59:59.5'", "date '2024-02-29'"],
    "e": ["date '2024-02-29'", "date '2021-01-03'", "timestamp '2024-12-30 23:59:59.5'"],
    "t": [*map(literal, CLOCKS), "'26:00:00'", "'1:30'", "time '09:05:00'"],
    "j": [f"cast('{text}' as json)" for text in forms('1 ; "red" ; ["red", 1] ; {"a": 1} ; null ; true ; 1.0')],
    "c": ["true", "false"],
    "x": ["binary 'a'", "binary 'A'", "unhex('6162')"],
}

WORDS = {
    "i": forms("0 ; 1 ; 1 ; 2 ; 2 ; 3 ; 5 ; -1 ; -2"),
    "places": forms("0 ; 1 ; 2 ; 2 ; 4 ; 6 ; -1"),
    "mode": list("01234567"),
    "compare": forms("= ; = ; <> ; < ; <= ; > ; >= ; <=>"),
    "unit": forms("second ; minute ; hour ; day ; week ; month ; quarter ; year ; microsecond"),
    "units": forms("year_month ; day_hour ; day_second ; hour_minute ; minute_second ; second_microsecond"),
    "side": forms("both ; leading ; trailing"),
    "part": forms("'a' ; 'A' ; 'b' ; ',' ; '-' ; ' ' ; 'e' ; 'ss' ; '@' ; '' ; '0'"),
    "like": forms("'a%' ; '%a%' ; '_' ; '%E' ; 'zo_' ; '%\\\\%%' ; '12%' ; 'a_' ; '%' ; '' ; 'stra_e' ; '2024-%'"),
    "regexp": forms("'^a' ; 'b$' ; '[0-9]+' ; '[[:alpha:]]+' ; '(a|z)(.)' ; '\\\\d{2}' ; 's$' ; '[^a-z]' ; 'A*'"),
    "format": forms("'%Y-%m' ; '%d/%m/%y %H:%i:%s' ; '%b %e, %Y' ; '%W %D %M' ; '%x-%v %X-%V %U %u %j' ; '%r %T.%f'"),
    "zone": forms("'+00:00' ; '+09:00' ; '-05:30'"),
    "path": forms(
        "'$' ; '$.a' ; '$.a' ; '$.b' ; '$.tags' ; '$.tags[0]' ; '$.n.a' ; '$.n' ; '$[0]' ; '$[last]' ; '$.z'"
    ),
    "paths": forms("'$.*' ; '$[*]' ; '$**.a' ; '$.tags[*]' ; '$[0 to 1]'"),
    "collation": forms("utf8mb4_bin ; utf8mb4_general_ci ; utf8mb4_unicode_ci ; utf8mb4_0900_ai_ci"),
}

FORMS = {
    "n": forms("""
        ({n} + {n}) ; ({n} - {n}) ; ({n} * {n}) ; ({n} / {n}) ; ({n} div {n}) ; ({n} % {n}) ; (- {n}) ; mod({n}, {n})
        ({n} & {n}) ; ({n} | {n}) ; ({c} + {c}) ; if({c}, {n}, {n}) ; ifnull({n}, {n}) ; nullif({n}, {n})
        coalesce({n}, {n}) ; case when {c} then {n} else {n} end ; case {s} when {s} then {n} end
        abs({n}) ; sign({n}) ; round({n}) ; round({n}, {places}) ; truncate({n}, {places}) ; floor({n}) ; ceil({n})
        pow({n}, {i}) ; sqrt({n}) ; ln({n}) ; log({n}) ; log({n}, {n}) ; log10({n}) ; log2({n}) ; exp({i}) ; atan({n})
        greatest({n}, {n}) ; least({n}, {n}, {n}) ; bit_count({n}) ; interval({n}, 0, 2, 12) ; field({n}, {n}, {n})
        cast({a} as signed) ; cast({a} as unsigned) ; cast({a} as decimal(10, 2)) ; cast({a} as double)
        length({a}) ; char_length({a}) ; ascii({s}) ; ord({s}) ; locate({part}, {s}) ; locate({part}, {s}, {i})
        instr({s}, {s}) ; position({part} in {s}) ; strcmp({s}, {s}) ; field({s}, {s}, {s}) ; find_in_set({part}, {s})
        crc32({s}) ; regexp_instr({s}, {regexp})
        year({d}) ; quarter({d}) ; month({d}) ; day({d}) ; dayofweek({d}) ; dayofyear({d}) ; weekday({d})
        week({d}, {mode}) ; yearweek({d}, {mode}) ; weekofyear({d}) ; hour({d}) ; hour({t}) ; minute({t}) ; second({t})
        microsecond({d}) ; to_days({d}) ; to_seconds({d}) ; time_to_sec({t}) ; unix_timestamp({d}) ; datediff({d}, {d})
        timestampdiff({unit}, {d}, {d}) ; extract({unit} from {d})
        extract({units} from precise) ; extract({units} from born) ; extract({units} from {t})
        json_length({j}) ; json_length({j}, {path}) ; json_depth({j})
    """),
    "s": forms("""
        concat({s}, {a}) ; concat({a}) ; concat_ws({part}, {s}, {a}) ; lower({s}) ; upper({s}) ; reverse({s})
        left({s}, {i}) ; right({s}, {i}) ; substring({s}, {i}) ; substring({s}, {i}, {i}) ; substr({s} from {i} for {i})
        substring_index({s}, {part}, {i}) ; insert({s}, {i}, {i}, {part}) ; replace({s}, {part}, {part})
        repeat({s}, {i}) ; lpad({s}, {i}, {part}) ; rpad({n}, 6, {part}) ; trim({s}) ; ltrim({s}) ; rtrim({s})
        trim({side} {part} from {s}) ; elt({i}, {s}, {s}) ; quote({s}) ; soundex({s}) ; make_set({i}, {s}, {s})
        hex({a}) ; md5(name) ; sha1(price) ; sha2(raw, 256) ; to_base64({s}) ; conv({n}, 10, 16) ; bin({n})
        format({n}, {places}) ; cast({a} as char) ; cast({s} as char(2)) ; (concat({s}) collate {collation})
        greatest({s}, {s}) ; if({c}, {s}, {a}) ; ifnull({a}, {s}) ; coalesce({s}, {s}) ; nullif({s}, {s})
        case when {c} then {s} else {s} end ; regexp_replace({s}, {regexp}, '<$0>') ; regexp_substr({s}, {regexp})
        date_format({d}, {format}) ; time_format({t}, '%H:%i:%s %p') ; monthname({d})
        concat(dayname({d}))
        from_unixtime({n}, {format}) ; {doc}->>{path} ; json_unquote({j}) ; json_type({j}) ; json_quote({s})
        concat({d} + interval {i} {unit}) ; convert({s} using utf8mb3) ; json_value({j}, {path}) ; json_pretty({j})
    """),
    "d": forms("""
        ({e} + interval {i} {unit}) ; date_sub({e}, interval {i} {unit}) ; date_add({e}, interval '1:2' {units})
        adddate({e}, {i}) ; timestampadd({unit}, {i}, {e}) ; date({d}) ; last_day({d}) ; timestamp({d})
        cast({d} as date) ; cast({d} as datetime) ; cast({d} as datetime(3)) ; addtime({e}, {t}) ; from_unixtime({n})
        convert_tz({d}, {zone}, {zone}) ; makedate(2024, {i}) ; greatest({e}, {e}) ; least({e}, {e})
        str_to_date(date_format({d}, '%d/%m/%Y %H:%i'), '%d/%m/%Y %H:%i') ; coalesce({e}, {e}) ; if({c}, {e}, {e})
    """),
    "t": forms("""
        time({d}) ; cast({d} as time) ; cast({t} as time) ; timediff({e}, {e}) ; timediff({t}, {t}) ; addtime({t}, {t})
        subtime({t}, {t}) ; sec_to_time({n}) ; maketime({i}, 30, 5) ; coalesce({t}, {t})
    """),
    "j": forms("""
        {doc}->{path} ; {doc}->{path} ; json_extract({j}, {path}) ; json_extract({j}, {paths}) ; json_keys({j})
        json_extract({j}, {path}, {path}) ; json_array({n}, {s}, {c}) ; json_object('a', {n}, 'b', {s}, 'n', {j})
        json_set({j}, {path}, {n}) ; json_insert({j}, {path}, {s}) ; json_replace({j}, {path}, {j})
        json_remove({j}, {path}) ; json_array_append({j}, {path}, {s}) ; json_merge_patch({j}, {j})
        json_merge_preserve({j}, {j}) ; json_search({j}, 'all', 'r%')
    """),
    "c": forms("""
        ({n} {compare} {n}) ; ({s} {compare} {s}) ; ({s} {compare} {s}) ; ({d} {compare} {d}) ; ({t} {compare} {t})
        ({s} {compare} {n}) ; ({x} {compare} {s}) ; ({j} {compare} {j}) ; ({j} {compare} {n}) ; ({j} = {s})
        ({n} between {n} and {n}) ; ({s} between {s} and {s}) ; ({d} between {d} and {d}) ; ({n} in ({n}, {n}))
        ({s} in ({s}, {s})) ; ({s} not in ({s}, {s})) ; ({s} like {like}) ; ({s} like binary {like}) ; ({d} like {like})
        ({s} regexp {regexp}) ; regexp_like({s}, {regexp}, 'c') ; ({a} is null) ; ({n} is true) ; (not {c})
        ({c} and {c}) ; ({c} or {c}) ; ({c} xor {c}) ; (({n}, {s}) {compare} ({n}, {s}))
        json_contains({j}, {j}) ; json_contains({j}, '"red"', {path}) ; json_contains_path({j}, 'one', {path})
        json_overlaps({j}, {j}) ; ({s} member of ({j})) ; ({n} member of ({j})) ; json_valid({s})
    """),
    "x": forms("""
        cast({s} as binary) ; unhex(hex({s})) ; concat({x}, {x}) ; left({x}, {i}) ; from_base64(to_base64({x}))
    """),
}

# MySQL does not say which of several equal texts an aggregate gives, so none of these shows one.
AGGREGATES = forms("""
    count(*) ; count({a}) ; count(distinct {a}) ; count(distinct {n}, {s}) ; sum({n}) ; sum({c}) ; sum(distinct {n})
    avg({n}) ; round(avg({n}), 2) ; min({n}) ; max({n}) ; min({d}) ; max({d}) ; max({t}) ; (min({s}) = 'a') ; max({x})
    stddev({n}) ; var_samp({n}) ; bit_or({n}) ; bit_and({n}) ; bit_xor({n}) ; json_length(json_arrayagg({a}))
    group_concat({a} order by id) ; group_concat(id order by ifnull({s}, 'z') desc, id separator '|')
    group_concat(distinct {n} + 0) ; group_concat(distinct {d} order by 1 desc) ; json_objectagg(id, {n})
""")

WINDOWS = forms("""
    row_number() over (partition by {k} order by id) ; rank() over (order by {s})
    dense_rank() over (order by {n} desc)
    count(*) over (partition by {s}) ; sum({n}) over (order by id) ; avg(price) over (partition by {c})
    sum({n}) over (order by id rows between 1 preceding and 1 following) ; lag({a}) over (order by id)
    first_value({a}) over (partition by {c} order by id) ; ntile(3) over (order by {d}, id)
    max({d}) over (order by {n})
""")
