"""Every change that sizing makes."""

from dataclasses import dataclass

from circuit_agent.base.actions import Action, Command, brief


class Claim(Action):
    """Keep Cluster Toolkit's autoscaler off a group for a few minutes more."""

    verb = "claim"
    vital = routine = True

    @property
    def subject(self) -> str:
        return f"the sizing of {self.nodeset}"


@dataclass(frozen=True)
class Grow(Action):
    verb = "grow"

    was: int
    size: int

    @property
    def subject(self) -> str:
        return f"{self.nodeset} to {self.size}"


@dataclass(frozen=True)
class Delete(Action):
    verb = "delete"

    vms: tuple[str, ...]
    links: tuple[str, ...]

    @property
    def subject(self) -> str:
        return brief(", ".join(self.vms))


@dataclass(frozen=True)
class _TakeNoMoreJobs(Command):
    vm: str
    machine: str  # Its name in HTCondor.

    @property
    def subject(self) -> str:
        return self.vm

    @property
    def argv(self) -> tuple[str, ...]:
        return ("condor_off", "-peaceful", "-startd", "-name", self.machine)


class Retire(_TakeNoMoreJobs):
    verb = "retire"


class RetireAgain(_TakeNoMoreJobs):
    verb = "retire again"
