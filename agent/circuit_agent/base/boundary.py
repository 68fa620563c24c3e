"""Keeping a fault in one part of a pass from stopping the rest."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from capacity_circuit.errors import Problem


@contextmanager
def boundary(name: str, complain: Callable[[str], None]) -> Iterator[None]:
    """Even a bug stops only this part: the next pass may not meet it, and leases need renewing."""
    try:
        yield
    except ModuleNotFoundError:
        raise  # Google's clients, which no later pass will have.
    except Problem as problem:
        complain(f"{problem}; {name} will be tried again")
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        complain(f"a bug in {name}: {error!r} at {frame.filename}:{frame.lineno}")
