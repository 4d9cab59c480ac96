"""What a `train` command asks for. `training/settling.py` turns that into a run's settings."""

from dataclasses import dataclass, field

from deepspeech_app.config.fields import Section, flatten, iter_settings
from deepspeech_app.config.train import TrainConfig


@dataclass(frozen=True)
class Request:
    """A command's checked settings, and where their values came from."""

    config: TrainConfig
    typed: frozenset[str] = frozenset()  # the keys on the command line
    recipes: dict[str, frozenset[str]] = field(default_factory=dict)  # the keys that each one sets
    own_keys: frozenset[str] = frozenset()  # those set by the user's recipes, and not by ours

    @property
    def chosen(self) -> frozenset[str]:
        """The keys that were typed, or that a recipe set."""
        return self.typed.union(changed_keys(self.config), *self.recipes.values())


def changed_keys(config: TrainConfig) -> set[str]:
    """The keys that are not at their defaults."""
    defaults: dict[str, object] = {"model.kind": TrainConfig().model.kind}
    for name, section in vars(config).items():
        if isinstance(section, Section):
            for key, value, _ in iter_settings(type(section)(), f"{name}."):
                defaults.setdefault(key, value)
    return {key for key, value in flatten(config).items() if value != defaults.get(key)}
