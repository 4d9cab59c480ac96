"""How a setting is declared: its default, its help, its bounds and its role in a run."""

import copy
import dataclasses
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, EnumType, auto
from typing import Any, ClassVar, NoReturn, get_args

from deepspeech_app.errors import SettingError

REQUIRED: Any = "???"  # OmegaConf's mark for a value that the user must give

_BOUNDS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}


class Role(Enum):
    """What a change to a setting means for a run that has started."""

    WEIGHTS = auto()  # another run
    LENGTH = auto()  # another default folder, but a named folder goes on
    LOCATION = auto()  # the same, if the content found there has not changed
    FREE = auto()  # no effect on the weights


def setting(
    default: Any, help: str, role: Role = Role.WEIGHTS, local: bool = False, **bounds: float
) -> Any:
    """A dataclass field. `local` refuses gs://; `bounds` are at_least, above, at_most and below."""
    metadata = {"help": help, "role": role, "local": local, "bounds": bounds}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=lambda: copy.deepcopy(default), metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclass
class Section:
    """A group of settings that checks itself when it is built."""

    prefix: ClassVar[str] = ""  # where it stands in the config, for messages
    kind: ClassVar[str | None] = None  # the option that selects it, as in `optim=adam`

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.metadata.get("local") and "://" in str(getattr(self, field.name)):
                self.refuse(field.name, "it must be a plain folder or file; see checkpointing=gcs")
            for number in _numbers(getattr(self, field.name)):
                bounds = field.metadata.get("bounds", {})
                if not math.isfinite(number) and number != bounds.get("at_most"):
                    self.refuse(field.name, "it must be a finite number")
                for name, bound in bounds.items():
                    if not _BOUNDS[name](number, bound):
                        self.refuse(field.name, f"it must be {name.replace('_', ' ')} {bound:g}")
        self.check()

    def check(self) -> None:
        """Refuse what bounds alone cannot express."""

    def refuse(self, name: str, reason: str) -> NoReturn:
        key = f"{self.prefix}.{name}" if self.prefix else name
        raise SettingError(f"{key}={getattr(self, name)} is not possible: {reason}.")


def _numbers(value: object) -> Iterator[float]:
    if isinstance(value, list):
        for item in value:
            yield from _numbers(item)
    elif isinstance(value, int | float):
        yield value


def walk(section: Section, prefix: str = "") -> Iterator[tuple[str, Any, Role]]:
    """Each setting's dotted key, plain value and role. A group's choice has the key `x.kind`."""
    if section.kind:
        yield f"{prefix}kind", section.kind, section_role(section)
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if isinstance(value, Section):
            yield from walk(value, f"{prefix}{field.name}.")
        elif field.metadata:
            yield prefix + field.name, _plain(value), field.metadata["role"]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, Section):
        return to_plain(value)
    return value.name if isinstance(value, Enum) else value


def section_role(section: Section) -> Role:
    """The role of the choice of a group's option. Where checkpoints are kept changes nothing."""
    return Role.FREE if section.prefix == "checkpointing" else Role.WEIGHTS


def to_plain(section: Section) -> dict[str, Any]:
    """Nested dictionaries of primitives, fit for YAML and for a checkpoint."""
    tree: dict[str, Any] = {}
    for key, value, _ in walk(section):
        *parents, name = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = copy.deepcopy(value)
    return tree


def from_plain(cls: type[Section], values: dict[str, Any]) -> Any:
    """The inverse of `to_plain`, for a section with no sections inside."""
    arguments = {name: value for name, value in values.items() if name != "kind"}
    for field in dataclasses.fields(cls):
        for kind in get_args(field.type) or [field.type]:
            if isinstance(kind, EnumType) and arguments.get(field.name) is not None:
                arguments[field.name] = kind(arguments[field.name])
    return cls(**arguments)
