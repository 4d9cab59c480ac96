"""How a setting is declared: its default, its help, its bounds and its role in a run."""

import copy
import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, EnumType, auto
from operator import ge, gt, le, lt
from typing import Any, ClassVar, NoReturn, get_args

from deepspeech_app.errors import SettingError

Settings = dict[str, Any]  # plain values by dotted key

REQUIRED: Any = "???"  # OmegaConf's mark for a value that the user must give

GROUPS: dict[str, dict[str, type["Section"]]] = {}  # the options of `optim`, `model` and so on

_MAPPINGS = (
    "callbacks",
    "data.val_manifest",
    "data.text.replace",
)  # settings whose values are dictionaries
_BOUNDS = {"at_least": ge, "above": gt, "at_most": le, "below": lt}


class Role(Enum):
    """What a change to a setting means for a run that has started."""

    WEIGHTS = auto()  # it is a different run
    LENGTH = auto()  # the default folder changes, but a named folder resumes
    LOCATION = auto()  # like LENGTH, if the content at the new location is the same
    KEPT = auto()  # it may change at any launch, and otherwise stays as it was
    FREE = auto()  # it belongs to the launch, and has no effect on the result


def setting(
    default: Any, help: str, role: Role | None = None, local: bool = False, **bounds: float
) -> Any:
    """A dataclass field. `local` refuses a bucket; `bounds` are at_least, above, at_most, below."""
    metadata = {"help": help, "role": role, "local": local, "bounds": bounds}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=lambda: copy.deepcopy(default), metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclass
class Section:
    """A group of settings that checks itself when it is built."""

    prefix: ClassVar[str] = ""  # its key in the config
    role: ClassVar[Role] = Role.WEIGHTS  # of its settings, unless they give their own
    kind: ClassVar[str | None] = None  # the option that selects it, as in `optim=adam`

    def __init_subclass__(cls) -> None:
        if kind := vars(cls).get("kind"):
            GROUPS.setdefault(cls.prefix, {})[kind] = cls

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if {int, str} <= set(get_args(field.type)):
                self._convert_number(field.name, get_args(field.type)[0])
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

    def _convert_number(self, name: str, kind: type) -> None:
        """OmegaConf converts nothing for a setting that may also be `auto`."""
        try:
            if (value := getattr(self, name)) != "auto":
                setattr(self, name, kind(value))
        except ValueError:
            self.refuse(name, f"it must be a {'whole ' * (kind is int)}number, or auto")

    def check(self) -> None:
        """Check what the bounds cannot express."""

    def refuse(self, name: str, reason: str) -> NoReturn:
        key = f"{self.prefix}.{name}" if self.prefix else name
        raise SettingError(f"{key}={getattr(self, name)} is not possible: {reason}.")


def _numbers(value: object) -> Iterator[float]:
    if isinstance(value, list):
        for item in value:
            yield from _numbers(item)
    elif isinstance(value, int | float):
        yield value


def iter_settings(section: Section, prefix: str = "") -> Iterator[tuple[str, Any, Role]]:
    """Each setting's dotted key, plain value and role. A group's choice has the key `x.kind`."""
    if section.kind:
        yield f"{prefix}kind", section.kind, section.role
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if isinstance(value, Section):
            yield from iter_settings(value, f"{prefix}{field.name}.")
        elif field.metadata:
            yield prefix + field.name, _plain(value), field.metadata["role"] or section.role


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, Section):
        return to_plain(value)
    return value.name if isinstance(value, Enum) else value


def flatten(section: Section) -> Settings:
    return {key: value for key, value, _ in iter_settings(section)}


def flatten_plain(tree: dict[str, Any], prefix: str = "") -> Settings:
    """Flatten nested dictionaries, such as those of config.yaml."""
    flat: Settings = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        is_section = isinstance(value, dict) and key not in _MAPPINGS
        flat |= flatten_plain(value, f"{key}.") if is_section else {key: value}
    return flat


def to_plain(section: Section) -> dict[str, Any]:
    """Nested dictionaries of plain values, for YAML and checkpoints."""
    tree: dict[str, Any] = {}
    for key, value, _ in iter_settings(section):
        *parents, name = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = copy.deepcopy(value)
    return tree


def from_flat(cls: type[Section], values: Settings, prefix: str = "") -> Any:
    """The inverse of `flatten`. A switch or number that is newer than `values` is turned off."""
    if kind := values.get(f"{prefix}kind"):
        cls = GROUPS[cls.prefix][kind]
    arguments = {}
    for field in dataclasses.fields(cls):
        key, types = prefix + field.name, get_args(field.type) or (field.type,)
        if not field.metadata:
            arguments[field.name] = from_flat(types[0], values, f"{key}.")
        elif key in values:
            arguments[field.name] = _typed(types[0], values[key])
        elif isinstance(field.default, int | float):
            arguments[field.name] = type(field.default)(0)
    return cls(**arguments)


def _typed(kind: Any, value: Any) -> Any:
    if isinstance(kind, EnumType) and value is not None:
        return kind(value)
    is_section = isinstance(kind, type) and issubclass(kind, Section)
    return [from_flat(kind, item) for item in value] if is_section else value
