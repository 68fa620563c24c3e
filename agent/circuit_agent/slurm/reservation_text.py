"""An exclusion's comment, which is all that a login node has: sentences for people, and then tags for `why`."""

import re
from typing import NamedTuple
from zlib import crc32

from capacity_circuit.report import Row
from capacity_circuit.text import plain
from circuit_agent.base.explain import cause_of, explain, explain_alternatives

_TAGS = re.compile(r"(?: \[because ([^]]*)\] \[quota ([^]]*)\] \[revision (\w+)\])? \[agent (\S+)\]$")


class ReservationText(NamedTuple):
    text: str
    because: str = ""
    quota: str = ""
    revision: str = ""  # It changes with the outlook. An error's wording can change with every probe.
    agent: str = ""  # That keeps the exclusion.

    def __str__(self) -> str:
        return f"{self.text} [because {self.because}] [quota {self.quota}] [revision {self.revision}] [agent {self.agent}]"


def describe(row: Row, agent: str) -> ReservationText:
    decision, alternatives = row.decision, explain_alternatives(row, lasting=True)
    text = " ".join(
        [explain(row.nodeset, decision, lasting=True, has_alternatives=bool(row.alternatives)), *alternatives]
    )
    evidence = decision.evidence
    because, quota = (
        re.sub(r"[^\w (),.'-]", "", one) for one in (cause_of(decision), evidence.quota if evidence else "")
    )
    outlook = text.replace(plain(evidence.text[:400]), "") if evidence and decision.next_probe else text
    return ReservationText(text, because, quota, f"{crc32(outlook.encode()):08x}", agent)


def read(comment: str) -> ReservationText:
    comment = comment.strip('"')  # scontrol keeps those that a script needs.
    tags = _TAGS.search(comment)
    return ReservationText(comment[: tags.start()], *tags.groups("")) if tags else ReservationText(comment)
