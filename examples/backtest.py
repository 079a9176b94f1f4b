"""Replays an agent against every decision that the demo shop's staff made in two months.

Start `snapflight demo` first. The agent is a rule here. A model would take its place.
"""

from decimal import Decimal

import pyarrow.compute as pc

import snapflight


def agent(amount: Decimal, outstanding: Decimal, credit_limit: Decimal) -> str:
    return "approved" if outstanding + amount <= credit_limit else "rejected"


def main() -> None:
    # Under the pin, a rerun gets these same rows whatever has arrived since.
    db = snapflight.connect().pin("credit-backtest")
    decisions = db.changes(
        "shop.invoices",
        "2025-08-15",
        "2025-10-15",
        mode="all",
        where_before={"status": "submitted"},
        where_after={"status": ["approved", "rejected"]},
    )
    cases = decisions.filter(pc.field("METADATA$ACTION") == "INSERT")
    if gaps := db.gaps("shop.customers", cases["_changed_at"]).to_pylist():
        raise SystemExit(f"{len(gaps)} cases cannot be replayed: {gaps[0]['reason']}")

    # A decision raises the customer's balance in the same transaction, so only `before` keeps it out of the input.
    fair = db.lookup("shop.customers", cases, key="customer_id", before="_changed_at")
    leaky = db.lookup("shop.customers", cases, key="customer_id", at="_changed_at")
    for name, customers in (("before each decision", fair), ("at each decision", leaky)):
        agreed = sum(
            agent(case["amount"], customer["outstanding"], customer["credit_limit"]) == case["status"]
            for case, customer in zip(cases.to_pylist(), customers.to_pylist(), strict=True)
        )
        print(f"With the data {name}, the agent agrees with staff in {agreed / len(cases):.1%} of {len(cases)} cases.")

    # An agent that writes its own queries gets a view in which the future does not exist.
    case = cases.to_pylist()[0]
    with db.before(case["_changed_at"]) as then:
        status = then.sql("select status from shop.invoices where id = ?", case["id"])[0][0]
    print(f"Invoice {case['id']} was {status} when staff looked at it.")


if __name__ == "__main__":
    main()
