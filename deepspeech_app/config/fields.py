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

# The settings whose values are dictionaries.
_MAPPINGS = ("callbacks", "data.val_manifest", "data.text.replace")
_BOUNDS = {"at_least": ge, "above": gt, "at_most": le, "below": lt}


class Role(Enum):
    """What a change to a setting means for a run that has started."""

    WEIGHTS = auto()  # it is a different run
    LENGTH = auto()  # the default folder changes, but a named folder resumes
    LOCATION = auto()  # like LENGTH, if the content at the new location is the same
    KEPT = auto()  # it may change at any launch, and otherwise stays as it was
    FREE = auto()  # it belongs to the launch, and has no effect on the result


def setting(
    default: Any,
    help: str,
    role: Role | None = None,
    local: bool = False,
    older: Any = dataclasses.MISSING,
    **bounds: float,
) -> Any:
    """Declare a setting, as a field of a `Section`.

    A setting that is added to a released section gives `older`: the value that describes the runs
    and models from before it. `local` refuses a bucket's address. `bounds` are any of at_least,
    above, at_most and below.
    """
    metadata = {"help": help, "role": role, "local": local, "older": older, "bounds": bounds}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=lambda: copy.deepcopy(default), metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclass
class Section:
    """A group of settings that checks itself when it is built, and never changes after that."""

    prefix: ClassVar[str] = ""  # its key in the config
    role: ClassVar[Role] = Role.WEIGHTS  # of its settings, unless they give their own
    kind: ClassVar[str | None] = None  # the option that selects it, as in `optim=adam`

    def __init_subclass__(cls) -> None:
        if kind := vars(cls).get("kind"):
            GROUPS.setdefault(cls.prefix, {})[kind] = cls

    def __setattr__(self, name: str, value: object) -> None:
        # With `frozen=True`, Hydra would refuse to override any setting.
        if name in vars(self):
            raise dataclasses.FrozenInstanceError(f"Use dataclasses.replace to change {name}.")
        super().__setattr__(name, value)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            types = get_args(field.type)
            if int in types and str in types:
                self._convert_number(field.name, types[0])
            if field.metadata.get("local") and "://" in str(getattr(self, field.name)):
                self.refuse(field.name, "it must be a plain folder or file; see checkpointing=gcs")
            self._check_bounds(field.name, field.metadata.get("bounds", {}))
        self.check()

    def _convert_number(self, name: str, kind: type) -> None:
        """OmegaConf converts nothing for a setting that may also be `auto`."""
        value = getattr(self, name)
        if value == "auto":
            return
        try:
            vars(self)[name] = kind(value)
        except ValueError:
            wanted = "a whole number" if kind is int else "a number"
            self.refuse(name, f"it must be {wanted}, or auto")

    def _check_bounds(self, name: str, bounds: dict[str, float]) -> None:
        for number in _numbers(getattr(self, name)):
            if not math.isfinite(number) and number != bounds.get("at_most"):
                self.refuse(name, "it must be a finite number")
            for relation, bound in bounds.items():
                if not _BOUNDS[relation](number, bound):
                    self.refuse(name, f"it must be {relation.replace('_', ' ')} {bound:g}")

    def check(self) -> None:
        """Check what the bounds cannot express."""

    def refuse(self, name: str, reason: str) -> NoReturn:
        """Raise the error for a setting whose value is not possible."""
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
    """Plain values by dotted key, as a checkpoint stores them."""
    return {key: value for key, value, _ in iter_settings(section)}


def flatten_plain(tree: dict[str, Any], prefix: str = "") -> Settings:
    """Flatten nested dictionaries, such as those of config.yaml."""
    flat: Settings = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict) and key not in _MAPPINGS:
            flat |= flatten_plain(value, f"{key}.")
        else:
            flat[key] = value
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
    """The inverse of `flatten`. A setting that `values` lacks takes its `older` value."""
    if kind := values.get(f"{prefix}kind"):
        cls = GROUPS[cls.prefix][kind]
    arguments = {}
    for field in dataclasses.fields(cls):
        key = prefix + field.name
        main_type: Any = (get_args(field.type) or (field.type,))[0]
        if not field.metadata:  # a section inside this one
            arguments[field.name] = from_flat(main_type, values, f"{key}.")
        elif key in values:
            arguments[field.name] = _typed(main_type, values[key])
        elif field.metadata["older"] is not dataclasses.MISSING:
            arguments[field.name] = field.metadata["older"]
    return cls(**arguments)


def _typed(kind: Any, value: Any) -> Any:
    if isinstance(kind, EnumType) and value is not None:
        return kind(value)
    if isinstance(kind, type) and issubclass(kind, Section):  # a list of them
        return [from_flat(kind, item) for item in value]
    return value
