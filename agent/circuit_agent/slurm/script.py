"""Many commands in one run of scontrol. It reads slurm.conf on each run, which for 500 nodesets takes 0.2 s."""

import re
from collections.abc import Sequence

from circuit_agent.base.actions import Action, Command

LONGEST_LINE = 4000  # scontrol's own limit is 4,096, where it was built without readline.
_WORD = re.compile(r"[\w.,:=+\[\]-]+", re.ASCII)
_COMMENT = "comment="


def as_script(actions: Sequence[Action]) -> str:
    """Nothing, unless every one can be written safely as a line."""
    lines = [_line(action.argv[1:]) if isinstance(action, Command) else "" for action in actions]
    return "".join(f"{line}\n" for line in lines) if all(lines) else ""


def _line(arguments: Sequence[str]) -> str:
    words = [one for one in arguments if not one.startswith(_COMMENT)]
    # scontrol's lines have no escapes. So an error's text loses every character that could end it early.
    comments = [
        re.sub(r"[^ !#-&(-~]", "`", one.removeprefix(_COMMENT))
        for one in arguments
        if one.startswith(_COMMENT)
    ]
    line = " ".join([*words, *(f'{_COMMENT}"{text}"' for text in comments)])
    return line if all(map(_WORD.fullmatch, words)) and len(line) <= LONGEST_LINE else ""
