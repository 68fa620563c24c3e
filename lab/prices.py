"""Renews the product's table of prices: python -m lab.prices LIST YYYY-MM-DD

LIST is tab-separated, with the columns region, machine_type, on_demand and spot, in dollars for each hour.
"""

import csv
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from statistics import median

import click

from circuit_agent.machines.families import family_of
from circuit_agent.machines.prices import TABLE, series

TOLERANCE = 0.03
Prices = dict[str, dict[str, float]]  # By name, and then by the table's column.


def read(path: Path) -> Prices:
    found: Prices = defaultdict(dict)
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            for column, suffix in (("on_demand", ""), ("spot", " spot")):
                if (
                    family_of(row["machine_type"])
                    and "metal" not in row["machine_type"]
                    and float(row[column] or 0)
                ):
                    found[row["machine_type"]][row["region"] + suffix] = float(row[column])
    return found


def condensed(prices: Mapping[str, Mapping[str, float]]) -> Prices:
    each_unit = defaultdict[str, dict[str, list[float]]](lambda: defaultdict(list))
    for name, columns in prices.items():
        for column, price in columns.items():
            each_unit[series(name)[0]][column].append(price / series(name)[1])
    rows = {
        name: {column: median(all_) for column, all_ in columns.items()}
        for name, columns in each_unit.items()
    }
    for name, columns in prices.items():
        usual, units = rows[series(name)[0]], series(name)[1]
        on_demand = (column for column in columns if not column.endswith(" spot"))
        if any(abs(units * usual[column] / columns[column] - 1) > TOLERANCE for column in on_demand):
            rows[name] = dict(columns)
    return rows


@click.command(help=__doc__)
@click.argument("path", metavar="LIST", type=click.Path(exists=True, path_type=Path))
@click.argument("date", type=click.DateTime(["%Y-%m-%d"]))
def main(path: Path, date: datetime) -> None:
    try:
        rows = condensed(read(path))
    except (KeyError, TypeError, ValueError) as error:
        raise click.ClickException(f"{path} is not such a list: {error!r}") from None
    if not rows:
        raise click.ClickException(f"{path} has no price of a family that is known")
    with TABLE.open("w", newline="") as file:
        file.write(f"{date:%B %Y}\n")
        writer = csv.DictWriter(
            file, ["name", *sorted({one for row in rows.values() for one in row})], lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(
            {"name": name} | {key: f"{one:.4g}" for key, one in rows[name].items()} for name in sorted(rows)
        )


if __name__ == "__main__":
    main()
