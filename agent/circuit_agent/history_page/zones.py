"""How each zone has done."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from capacity_circuit.history import Record, What
from circuit_agent.history_page.history import HOUR, History, covered, during, is_stockout


class ZoneRow(NamedTuple):
    zone: str
    stockouts: int
    seconds: float  # Out of stock.
    hours_worked: int  # In which it gave a VM.

    @property
    def tried(self) -> bool:
        return bool(self.stockouts or self.hours_worked)


def zone_rows(history: History) -> list[ZoneRow]:
    """The most dependable first, and those that were never tried last."""
    stockouts, hours = defaultdict(list), defaultdict(set)
    for outage in _stockouts(history):
        stockouts[outage.zone].append(outage)
    for record in history.by_what[What.WORKED]:
        zones = history.offerings[record.key].zones if record.key in history.offerings else (record.zone,)
        if len(zones) == 1:
            hours[zones[0]].add(record.time // HOUR)
    rows = [
        ZoneRow(zone, _separate(stockouts[zone]), covered(stockouts[zone], history.start), len(hours[zone]))
        for zone in {*history.zones, *stockouts, *hours} - {""}
    ]
    return sorted(rows, key=lambda row: (not row.tried, not row.hours_worked, row.seconds, row.zone))


def _stockouts(history: History) -> Iterator[Record]:
    """An alternative is tried only while its nodeset is short, so its own outage starts late and may never end.

    It is taken to have been out since the shortage began, and no longer than that lasted.
    """
    for outage in filter(is_stockout, history.by_what[What.OUTAGE]):
        own = during(history.outages[outage.key.own_choice], outage.time, outage.end or outage.time)
        if outage.key == outage.key.own_choice or not own:
            yield outage
        else:
            for shortage in own:
                end = min(shortage.end or shortage.time, outage.end or outage.time)
                yield replace(outage, time=shortage.time, end=end)


def _separate(outages: list[Record]) -> int:
    """Those that overlap count as one."""
    number, reached = 0, -1.0
    for outage in sorted(outages, key=lambda outage: outage.time):
        number += outage.time > reached
        reached = max(reached, outage.end or outage.time)
    return number
