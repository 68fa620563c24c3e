"""The name under which a circuit is kept."""

from typing import Self

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

_NODESET, POOL, OUTSIDE = "nodeset", "pool", "outside"


class CircuitKey(str):
    """`nodeset CLUSTER NAME`, `pool ZONE SHAPE standard`, or `outside ZONE MACHINE`. It is stored and sent as that text."""

    __slots__ = ()

    @classmethod
    def of_nodeset(cls, cluster: str, name: str) -> Self:
        return cls(f"{_NODESET} {cluster} {name}")

    @classmethod
    def of_pool(cls, zone: str, shape: str, *, spot: bool) -> Self:
        return cls(f"{POOL} {zone} {shape} {'spot' if spot else 'standard'}")

    @classmethod
    def of_outside(cls, zone: str, machine_type: str) -> Self:
        """For the stockouts of VMs that are no cluster's. Google does not say whether those were spot."""
        return cls(f"{OUTSIDE} {zone} {machine_type}")

    @classmethod
    def of_replayed(cls, name: str) -> Self:
        """`replay` has no config, and so cannot tell a nodeset's name from its cluster's."""
        return cls(f"{_NODESET} {name}")

    @property
    def kind(self) -> str:
        return self.partition(" ")[0]

    @property
    def label(self) -> str:
        """Without its kind, as people are shown it."""
        return self.partition(" ")[2]

    @property
    def own_choice(self) -> Self:
        """For an alternative's key, its nodeset's. Any other is itself."""
        return type(self)(" ".join(self.split(" ")[:3])) if self.kind == _NODESET else self

    def nodeset_in(self, cluster: str) -> str | None:
        """The nodeset's name, if this is the key of one of that cluster's."""
        start = self.of_nodeset(cluster, "")
        return self.removeprefix(start) if self.startswith(start) else None

    @classmethod
    def __get_pydantic_core_schema__(cls, _: object, __: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema(max_length=1000))
