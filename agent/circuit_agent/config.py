"""The config file."""

import re
import shlex
import tomllib
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import combinations
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from capacity_circuit import hostlist
from capacity_circuit.errors import Problem, first_error
from capacity_circuit.model import GoogleName, Name, Nodeset, Text, Zone
from capacity_circuit.report import MAX_ACCOUNTS
from circuit_agent.base import paths
from circuit_agent.base.durations import parse_duration

MAX_SIZE = 1_000_000

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Duration = Annotated[
    int,
    BeforeValidator(lambda value: parse_duration(value, 0) if isinstance(value, str) else value),
    Field(ge=0, le=10**9),
]
Words = Annotated[
    tuple[Text, ...],
    BeforeValidator(lambda value: value.replace(",", " ").split() if isinstance(value, str) else value),
    Field(max_length=100),
]


class Section(BaseModel):
    # pydantic's errors would quote the input, which can hold a webhook's URL.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, keys: Any) -> Any:
        for key in keys if isinstance(keys, dict) else ():
            if key not in cls.model_fields:
                if key in Config.model_fields:
                    raise ValueError(f"{key} belongs at the top: move it above the first [table]")
                raise ValueError(f"{key} is not a key; {suggest(key, list(cls.model_fields))}")
        return keys


class AlternativeConfig(Section):
    """A key that is left out is the nodeset's own."""

    zones: tuple[Zone, ...] = Field(default=(), max_length=10)
    machine_type: GoogleName = ""
    spot: bool | None = None
    reservation: Annotated[Text | None, BeforeValidator(lambda value: "" if value is False else value)] = None
    flex_start: bool = False
    placement: Literal[False] | None = None
    after: Duration = 0
    max_nodes: Annotated[int, Field(gt=0, le=10**9)] | None = None
    features: Words = ()
    accounts: Words = ()
    qos: Words = ()

    @model_validator(mode="after")
    def _differs(self) -> Self:
        unset = (self.spot, self.reservation, self.placement) == (None, None, None)
        if unset and not (self.zones or self.machine_type or self.flex_start):
            raise ValueError(
                "say how it differs, with zones, machine_type, spot, reservation, placement or flex_start"
            )
        if self.flex_start and (self.spot or self.reservation):
            raise ValueError("a flex-start VM is neither spot nor reserved")
        return self


class NodesetConfig(Nodeset, Section):
    """Unlike a message, the config refuses a key that it does not know."""

    model_config = Section.model_config

    alternatives: tuple[AlternativeConfig, ...] = Field(default=(), max_length=10)
    # The rest are an instance group's.
    region: GoogleName = ""
    cpus: int = Field(default=0, ge=0)
    memory: int = Field(default=0, ge=0)
    gpus: int = Field(default=0, ge=0)
    os: Annotated[Literal["linux", "windows"], AnyCase] = "linux"
    fallbacks: tuple[Name, ...] = ()
    min_idle: int = Field(default=0, ge=0)
    max_size: int = Field(default=100, ge=0, le=4000)


# By scheduler, the keys that a nodeset needs, each with an example.
_REQUIRED = {
    "slurm": {"nodes": '"hpc-a-[0-9]"'},
    "htcondor": {"cpus": "8", "memory": "30000", "zones": '["us-central1-a"]'},
}
# By scheduler, the keys that only the other one reads.
_FOREIGN = {
    "slurm": ("sizing",),
    "htcondor": ("topology", "power", "toolkit_config", "alternatives", "budget", "prices"),
}
# By scheduler, the keys that it accepts and does not read: at the top, and in a nodeset.
_UNREAD = {
    "slurm": ((), ("region", "cpus", "memory", "gpus", "os", "fallbacks", "min_idle", "max_size")),
    "htcondor": (("platform", "reasons"), ("placement",)),
}
_SIZING_KEYS = ("min_idle", "max_size")


def webhook_url(text: str) -> str:
    """The error does not quote it, since it is a secret."""
    if not re.fullmatch(r"(?i)https?://[!-~]+", text := text.strip()):
        raise ValueError("write one URL, which starts with https://")
    return text


def _looks_like_url(text: str) -> bool:
    """Also one that was pasted without its https://, and so starts with a host's name."""
    return bool(re.search(r"""(?i)https?:|://|^[\s<"']*[\w-]+(\.[\w-]+)+(:\d+)?/""", text))


def _webhook_path(value: Any) -> Any:
    """Messages name a file that cannot be read. A URL taken for one would reach the log, and everyone's `status`."""
    if isinstance(value, str | Path) and _looks_like_url(str(value)):
        raise ValueError(
            "this looks like a URL; save the URL in a file, and write that file's full path here"
        )
    return value


def _notify_command(words: tuple[str, ...]) -> tuple[str, ...]:
    """Messages name a program that cannot be run, too."""
    if words and _looks_like_url(words[0]):
        raise ValueError("this looks like a URL; write a program's full path here, or use webhook_file")
    return words


Way = Literal["zones", "machines", "flex-start", "on-demand", "no-placement"]


def _dollars(value: Any) -> Any:
    """`true` would be taken for one dollar."""
    if isinstance(value, bool) or (isinstance(value, str) and not re.fullmatch(r"\s*[\d.]+\s*", value)):
        raise ValueError("write a number of dollars, like 500")
    return value


def _with_its_unit(value: Any) -> Any:
    if isinstance(value, int) and value < 60:
        raise ValueError('write it with its unit, like "24h"')
    return value


Dollars = Annotated[float, BeforeValidator(_dollars), Field(ge=0, le=1e9, allow_inf_nan=False)]


def _ways(words: Any) -> Any:
    """As people write them: "Zones, on_demand" is as good as a list."""
    words = words.split(",") if isinstance(words, str) else words
    if not isinstance(words, list | tuple):
        return words
    found = [re.sub("[ _]", "-", str(word).strip().lower()) for word in words]
    for word in (one for one in found if one not in get_args(Way)):
        raise ValueError(f"{word} cannot be allowed; {suggest(word, list(get_args(Way)))}")
    return found


def _priced(name: str) -> str:
    if not (
        found := re.fullmatch(
            r"([a-z0-9]+-[a-z0-9-]+)(?: (spot|flex-start)| on-demand)?", " ".join(name.lower().split())
        )
    ):
        raise ValueError('write a machine type, like "g2-standard-4" or "g2-standard-4 spot"')
    return " ".join(filter(None, found.groups()))


class Alternatives(Section):
    """For every nodeset that lists none of its own."""

    allow: Annotated[tuple[Way, ...], BeforeValidator(_ways)] = ()
    max_price: float = Field(default=1.25, gt=0, le=100)
    after_preemptions: int = Field(default=2, ge=0, le=10**9)  # With 0, no job gets on-demand for that.
    features: Words = ()  # Those of the nodes' features that every derived machine has too.


class Budget(Section):
    per_month: Dollars
    assume_time_limit: (
        Annotated[Duration, Field(ge=60, le=31 * 86400), BeforeValidator(_with_its_unit)] | None
    ) = None  # For a job that has none.
    # Slurm keeps accounts' names in lower case.
    accounts: dict[Annotated[Text, AnyCase], Dollars] = Field(default={}, max_length=MAX_ACCOUNTS)

    @field_validator("accounts", mode="before")
    @classmethod
    def _only_accounts(cls, accounts: Any) -> Any:
        """This table is often the file's last, so a key that is added at the end lands in it."""
        for key, value in accounts.items() if isinstance(accounts, dict) else ():
            if key in cls.model_fields:
                raise ValueError(f"{key} belongs under [budget]: move it above [budget.accounts]")
            if key in Config.model_fields and not isinstance(value, float) and type(value) is not int:
                raise ValueError(f"{key} belongs at the top: move it above the first [table]")
        return accounts


class Cloud(Section):
    project: str
    database: str = "capacity-circuit"
    topic: str
    shared_evidence: bool = True


class Metrics(Section):
    textfile: Path | None = None
    port: int | None = Field(default=None, ge=1, le=65535)


class Notify(Section):
    webhook: Annotated[str, AfterValidator(webhook_url)] | None = Field(default=None, repr=False)
    webhook_file: Annotated[Path | None, BeforeValidator(_webhook_path)] = None
    command: Annotated[
        tuple[str, ...],
        BeforeValidator(lambda words: shlex.split(words) if isinstance(words, str) else words),
        AfterValidator(_notify_command),
    ] = ()


class Reasons(Section):
    restore: bool = True
    format: str = "{reason} ({marker})"

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        if not re.fullmatch(r"\{reason\}[^{}]+\{marker\}[^{}]*", self.format):
            raise ValueError(
                'format has to be {reason}, some text, and then {marker}, like "{reason} | {marker}"'
            )
        return self


class Topology(Section):
    file: Path
    shape: Annotated[Literal["tree", "block"], AnyCase] = "tree"
    block_sizes: tuple[PositiveInt, ...] = Field(default=(1,), min_length=1)
    placement_file: Path | None = None
    kubernetes_labels: tuple[str, ...] = ()
    window: int = Field(default=60, ge=0, le=3600)
    max_wait: int = Field(default=600, ge=0, le=86400)


class Power(Section):
    suspend_time: int = Field(default=-1, ge=-1, le=10**10)

    @property
    def seconds(self) -> float:
        return inf if self.suspend_time < 0 else self.suspend_time


class Sizing(Section):
    idle_time: int = Field(default=120, ge=0, le=10**10)
    token_dir: Path = paths.CONFIG.with_name("tokens")


class Config(Section):
    cluster: Name
    scheduler: Annotated[Literal["slurm", "htcondor"], AnyCase] = "slurm"
    platform: Annotated[Literal["cluster-toolkit", "parallelcluster", "soperator"], AnyCase] = (
        "cluster-toolkit"
    )
    state_dir: Path = paths.STATE_DIR
    bin_dir: Path | None = None
    toolkit_config: Path | None = None
    project: GoogleName = ""  # Of the cluster's VMs.
    lease: int = Field(default=300, ge=20, le=3600)
    probe: Annotated[Literal["node", "job"], AnyCase] = "node"
    observe_only: bool = False
    nodesets: dict[Name, NodesetConfig] = Field(default={}, max_length=500)
    alternatives: Alternatives = Alternatives()
    budget: Budget | None = None
    prices: dict[Annotated[str, AfterValidator(_priced)], Dollars] = Field(default={}, max_length=5000)
    cloud: Cloud | None = None
    metrics: Metrics | None = None
    notify: Notify = Notify()
    reasons: Reasons = Reasons()
    topology: Topology | None = None
    power: Power | None = None
    sizing: Sizing | None = None

    @model_validator(mode="before")
    @classmethod
    def _name_nodesets(cls, keys: Any) -> Any:
        tables = keys.get("nodesets", {})
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            raise ValueError("nodesets: write each one as a table, [nodesets.NAME]")
        total = sum(hostlist.size(str(table.get("nodes", ""))) for table in tables.values())
        if len(tables) > 1 and total > hostlist.MAX_NODES:  # One alone gets a message that names it.
            raise ValueError(
                f"nodesets: they have {total:,} nodes in all, and the limit is {hostlist.MAX_NODES:,}"
            )
        # A nodeset with no nodes is an instance group, whose VMs are named after it by default.
        named = {}
        for name, table in tables.items():
            if isinstance(table.get("alternatives"), dict):
                raise ValueError(
                    f"nodesets.{name}.alternatives: use two brackets, [[nodesets.{name}.alternatives]]"
                )
            prefix = "" if "nodes" in table or "alternatives" in table else name[:100].replace("_", "-")
            named[name] = {"instance_prefix": prefix, **table, "name": name}
        return {**keys, "nodesets": named}

    @model_validator(mode="after")
    def _check_nodesets(self) -> Self:
        if self.has_alternatives and not (self.toolkit_config and self.platform == "cluster-toolkit"):
            fix = f'add toolkit_config = "{paths.TOOLKIT_CONFIG}" at the top'
            raise ValueError(f"alternatives: only Cluster Toolkit's Slurm has them; {fix}")
        for name, nodeset in self.own_nodesets.items():
            if self.scheduler == "slurm" and nodeset.cpus and not nodeset.nodes:
                raise ValueError(
                    f'nodesets.{name}: an instance group needs scheduler = "htcondor" at the top'
                )
            for key, example in _REQUIRED[self.scheduler].items():
                if not getattr(nodeset, key):
                    raise ValueError(f"nodesets.{name}.{key}: missing; add it, like {key} = {example}")
            for fallback in nodeset.fallbacks:
                if fallback == name or fallback not in self.nodesets:
                    fix = suggest(fallback, [one for one in self.nodesets if one != name])
                    raise ValueError(f"nodesets.{name}.fallbacks: {fallback} is not another nodeset; {fix}")
            if nodeset.machine_type and not nodeset.zones:
                raise ValueError(f'nodesets.{name}.zones: missing; add it, like zones = ["us-central1-a"]')
        for one, other in combinations(self.nodesets.values(), 2):
            if both := one.names & other.names:
                raise ValueError(
                    f"nodesets.{other.name}.nodes: {min(both)} is in {one.name} too; remove it from one"
                )
        return self

    @model_validator(mode="after")
    def _check_sections(self) -> Self:
        for key in _FOREIGN[self.scheduler]:
            if key in self.model_fields_set:
                raise ValueError(f'{key}: has no meaning with scheduler = "{self.scheduler}"; remove it')
        if self.sizing and not self.project:
            raise ValueError('project: missing, and sizing needs it; add it, like project = "my-project"')
        topology = self.topology
        if topology and not (self.project or topology.placement_file or topology.kubernetes_labels):
            raise ValueError(
                "topology: needs a placement_file or kubernetes_labels, or else project at the top"
            )
        return self

    @property
    def has_alternatives(self) -> bool:
        return bool(self.alternatives.allow) or any(one.alternatives for one in self.nodesets.values())

    def listed(self, nodeset: str) -> tuple[AlternativeConfig, ...] | None:
        """None, if its alternatives are to be derived. With `alternatives = []` it has none."""
        table = self.nodesets.get(nodeset)
        return table.alternatives if table and "alternatives" in table.model_fields_set else None

    @property
    def own_nodesets(self) -> dict[str, NodesetConfig]:
        """Without the tables that only add alternatives to one of the Toolkit's."""
        only_adds = {"name", "instance_prefix", "alternatives"}
        return {name: one for name, one in self.nodesets.items() if one.model_fields_set != only_adds}

    def warnings(self) -> Iterator[str]:
        """Keys that load, and do nothing."""
        top, in_nodeset = _UNREAD[self.scheduler]
        why = f'has no effect with scheduler = "{self.scheduler}"'
        yield from (f"{key} {why}" for key in top if key in self.model_fields_set)
        for name, nodeset in self.nodesets.items():
            for key in sorted(nodeset.model_fields_set):
                if key in in_nodeset:
                    yield f"nodesets.{name}.{key} {why}"
                elif key in _SIZING_KEYS and not self.sizing:
                    yield f"nodesets.{name}.{key} has no effect without [sizing]"


def suggest(name: str, known: list[str]) -> str:
    by_lower = {one.lower(): one for one in known}
    if close := get_close_matches(name.lower(), by_lower, n=1):
        return f"did you mean {by_lower[close[0]]}?"
    return f"choose from: {', '.join(known[:30]) or '(none)'}"


def load(path: Path) -> Config:
    return checked(read(path), path)


def checked(keys: dict[str, Any], path: Path) -> Config:
    try:
        return Config.model_validate(keys)
    except ValidationError as error:
        raise Problem(f"{path}: {first_error(error)}") from None


def read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_SIZE:
            raise Problem(f"{path}: larger than the limit of {MAX_SIZE:,} bytes; is it the right file?")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise Problem(
            f"{path}: no such file; write one with `capacity-circuit init`, or pass --config"
        ) from None
    except PermissionError:
        raise Problem(f"{path}: only root and the agent's user may read it; use sudo") from None
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Problem(f"{path}: not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise Problem(f"{path}: not valid TOML: {error}") from None
    except RecursionError:
        raise Problem(f"{path}: its brackets are nested too deeply; is it the right file?") from None
    except ValueError:  # Python refuses to convert thousands of digits.
        raise Problem(f"{path}: a number in it is far too long") from None
