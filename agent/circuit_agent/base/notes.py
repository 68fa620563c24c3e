"""What the agent remembers between passes, because no reading of the scheduler shows it."""

from typing import ClassVar, Protocol, TypeVar


class Note(Protocol):
    """A frozen dataclass whose fields all have defaults. It may gain such a field and keep its name."""

    NAME: ClassVar[str]


N = TypeVar("N", bound=Note)


class Notes(Protocol):
    def recall(self, sort: type[N]) -> N: ...

    def remember(self, note: Note) -> None: ...
