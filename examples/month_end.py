"""Plots what the demo shop's invoices came to at each month's end, by their status at the time.

Start `snapflight demo` first. Needs pandas and matplotlib. The argument is the picture's path.
"""

import sys

from matplotlib.figure import Figure

import snapflight


def main(picture: str = "month-end.png") -> None:
    db = snapflight.connect(time_zone="Asia/Tokyo", require_complete=True)
    snapshots = db.series(
        "shop.invoices",
        "2025-08-31 23:59:59.999999",
        "2025-11-01",
        "1 month, the last day of month",
        columns=["status", "amount"],
    )
    invoices = snapshots.to_pandas()
    invoices["month"] = invoices["snapshot_timestamp"].dt.tz_convert("Asia/Tokyo").dt.strftime("%Y-%m-%d")
    totals = invoices.pivot_table(index="month", columns="status", values="amount", aggfunc="sum", fill_value=0)
    print(totals.to_string())
    print("From exports", ", ".join(snapflight.receipt(snapshots).exports))

    figure = Figure(figsize=(7, 4), layout="constrained")
    labels = {"title": "Invoices at month end", "xlabel": "", "ylabel": "Amount, thousands"}
    (totals.astype(float) / 1000).plot.bar(ax=figure.subplots(), stacked=True, rot=0, **labels)
    figure.savefig(picture, dpi=120)


if __name__ == "__main__":
    main(*sys.argv[1:])
