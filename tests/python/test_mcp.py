"""`snapflight mcp`, through the official MCP client."""

import asyncio
import json

from mcp import ClientSession, StdioServerParameters, stdio_client

import snapflight
from support.lake import UUID
from support.server import binary, environment


def converse(server, flags, *calls):
    """The tools, and for each call its answer as JSON or its error as text."""

    async def session():
        command = StdioServerParameters(
            command=binary(), args=["mcp", "--server", server.location, *flags], env=environment()
        )
        async with stdio_client(command) as pipes, ClientSession(*pipes) as client:
            await client.initialize()
            results = [await client.call_tool(*call) for call in calls]
            answers = [r.content[0].text if r.is_error else json.loads(r.content[0].text) for r in results]
            return (await client.list_tools()).tools, answers

    return asyncio.run(session())


def test_the_agent_sees_its_instant_as_the_present(invoices):
    tools, answers = converse(
        invoices,
        ["--before", "2025-10-01 10:00"],
        ("list_tables", {}),
        ("describe_table", {"table": "shop.invoices"}),
        ("get_rows", {"table": "shop.invoices", "where": {"id": 2}}),
        ("query", {"sql": "select now() as now"}),
    )
    assert {name for tool in tools for name in tool.input_schema["properties"]} == {
        "table",
        "where",
        "columns",
        "limit",
        "sql",
    }
    assert {"table": "shop.invoices"} in answers[0]["rows"]
    assert answers[1]["rows"][0] == {"column": "id", "type": "Int64", "key": True, "mysql_type": "bigint"}
    assert answers[2] == {"rows": [{"id": 2, "status": "sent"}], "truncated": False, "complete": True}
    assert answers[3]["rows"] == [{"now": "2025-10-01T09:59:59.999999Z"}]


def test_no_tool_reaches_past_the_instant(invoices):
    _, (argument, travel, history) = converse(
        invoices,
        ["--at", "2025-10-01 09:00"],
        ("get_rows", {"table": "shop.invoices", "at": "2025-10-03"}),
        ("query", {"sql": "select * from table(shop.invoices('2025-10-03'))"}),
        ("query", {"sql": "select status, _valid_to from history('shop.invoices', 2)"}),
    )
    assert "unknown field `at`" in argument and travel.startswith("denied")
    assert history["rows"] == [{"status": "sent", "_valid_to": None}]


def test_an_answer_that_is_cut_short_says_so(invoices):
    calls = [("query", {"sql": "select * from invoices"}), ("get_rows", {"table": "invoices", "limit": 2})]
    _, (cut, whole) = converse(invoices, ["--at", "2025-10-01 09:00", "--max-rows", "2"], *calls)
    assert (len(cut["rows"]), cut["truncated"], whole["truncated"]) == (2, True, False)
    assert "cut short after 2 rows" in cut["note"]


def test_the_present_can_be_a_transaction_and_each_call_is_recorded(invoices, tmp_path):
    calls = [
        ("get_rows", {"table": "shop.invoices", "where": {"id": 1}}),
        ("query", {"sql": "select status from shop.invoices where id = 1"}),
        ("query", {"sql": "select * from table(shop.invoices('2025-10-02'))"}),
    ]
    for name in "first", "second":
        flags = ["--before-transaction", f"{UUID}:2", "--record", str(tmp_path / name)]
        _, (by_key, by_sql, later) = converse(invoices, flags, *calls)
    assert by_key["rows"][0]["status"] == by_sql["rows"][0]["status"] == "draft" and "denied" in later
    lines = [json.loads(line) for line in (tmp_path / "first").read_text().splitlines()]
    assert [line.get("receipt", {}).get("complete") for line in lines] == [True, True, None]
    assert snapflight.compare(tmp_path / "first", tmp_path / "second") == []
