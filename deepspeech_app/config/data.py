"""Settings of the training data and its augmentation."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar

from deepspeech_app.config.fields import Role, Section, setting
from deepspeech_app.config.model import SpectConfig
from deepspeech_app.config.text import TextConfig

TaskName = StrEnum("TaskName", "speech basecall")


@dataclass
class AugmentationConfig(Section):
    """The random changes that each training clip gets."""

    prefix: ClassVar[str] = "data.augmentation"

    speed_volume_perturb: bool = setting(True, "Change each clip's speed and gain at random.")
    speed_change: float = setting(0.1, "Largest relative speed change.", at_least=0, at_most=0.5)
    gain_db: float = setting(6.0, "Largest gain change, in decibels.", at_least=0)
    spec_augment: bool = setting(True, "Mask random bands and spans of the features.")
    band_masks: int = setting(2, "Frequency masks on each clip.", at_least=0)
    band_mask_share: float = setting(0.15, "Widest mask's share of bands.", at_least=0, at_most=1)
    time_masks_per_second: float = setting(1.0, "Time masks for each second of audio.", at_least=0)
    time_mask_seconds: float = setting(0.1, "Longest time mask.", at_least=0)
    pad_prob: float = setting(
        0.2,
        "Share of clips that get silence or hiss around them.",
        older=0.0,
        at_least=0,
        at_most=1,
    )
    join_prob: float = setting(
        0.25, "Share of batches whose clips are joined in groups.", older=0.0, at_least=0, at_most=1
    )
    telephone_prob: float = setting(
        0.25, "Share of clips cut to telephone bandwidth.", older=0.0, at_least=0, at_most=1
    )
    noise_dir: str | None = setting(None, "Folder of recordings to mix in.", Role.LOCATION)
    noise_prob: float = setting(0.4, "Share of clips that get noise.", at_least=0, at_most=1)
    noise_min: float = setting(0.0, "Lowest noise RMS, relative to the clip's.", at_least=0)
    noise_max: float = setting(0.5, "Highest noise RMS, relative to the clip's.", at_least=0)

    @property
    def fastest_speed(self) -> float:
        return 1 + self.speed_change if self.speed_volume_perturb else 1.0

    def check(self) -> None:
        if self.noise_min > self.noise_max:
            self.refuse("noise_min", f"it must be at most noise_max, {self.noise_max}")


@dataclass
class DataConfig(Section):
    """Which clips a run uses, and how they become batches."""

    prefix: ClassVar[str] = "data"

    task: TaskName = setting(TaskName.speech, "What to learn. +experiment=basecall sets it.")
    # The type is Any because OmegaConf has no unions of containers. `check` validates it.
    train_manifest: Any = setting(
        None, "A manifest, or [several]. Without one, the bundled demo corpus.", Role.LOCATION
    )
    val_manifest: Any = setting(
        None, "A manifest, [several], or {name:manifest}. Default: held out.", Role.LOCATION
    )
    held_out_share: float = setting(
        0.07, "Share of the speech to hold out, without a val_manifest.", above=0, below=1
    )
    labels_path: str | None = setting(
        None, "A JSON list of characters; _ is the blank. Default: from the text.", Role.LOCATION
    )
    batch_seconds: float | int | str = setting(
        "auto", "Padded seconds per micro-batch, or auto.", above=0
    )
    batch_size: int | None = setting(
        None, "Clips per micro-batch, in place of seconds.", at_least=1
    )
    sortagrad: bool = setting(True, "Run the first epoch from short clips to long ones.")
    max_clips: int | None = setting(None, "Use only each manifest's first rows.", at_least=1)
    validate_on_train: bool = setting(False, "Validate on the training data, to debug.")
    max_bad_share: float = setting(
        0.2, "Stop if more than this share of rows is unusable.", Role.KEPT, at_least=0, at_most=1
    )
    outage_seconds: float = setting(
        600.0, "How long to wait for data that was readable before.", Role.FREE, at_least=0
    )
    skip_unreadable: bool = setting(
        False,
        "Skip unreadable files without waiting. This changes the model.",
        Role.KEPT,
        older=False,
    )
    cache_dir: str | None = setting(
        None, "For data in buckets. Default: ~/.cache/deepspeech_app/data.", Role.FREE, local=True
    )
    cache_gb: float = setting(10.0, "Size limit of that cache.", Role.FREE, above=0)
    num_workers: int | str = setting(
        "auto", "Threads that load audio, 0 for none, or auto.", Role.FREE, at_least=0
    )
    spect: SpectConfig = field(default_factory=SpectConfig)
    text: TextConfig = field(default_factory=TextConfig)
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)

    @property
    def train_manifests(self) -> list[str]:
        given = self.train_manifest or []
        return given if isinstance(given, list) else [given]

    @property
    def val_manifests(self) -> dict[str, str]:
        """The path of each validation set, by its name."""
        given = self.val_manifest or {}
        if isinstance(given, list):
            return {Path(path).stem: path for path in given}
        return given if isinstance(given, dict) else {"val": given}

    def check(self) -> None:
        if self.train_manifest is not None and not _are_paths(self.train_manifests):
            self.refuse("train_manifest", "it must be a path, or a list of paths")
        given = self.val_manifest
        if given is not None and not _are_paths(_texts_in(given)):
            self.refuse("val_manifest", "it must be a path, a list of paths, or {name:path}")
        if isinstance(given, list) and len(self.val_manifests) < len(given):
            self.refuse("val_manifest", "two have the same name, so name them: {a:path,b:path}")


def _texts_in(given: Any) -> list[Any]:
    if isinstance(given, dict):
        return [*given, *given.values()]
    return given if isinstance(given, list) else [given]


def _are_paths(values: list[Any]) -> bool:
    return bool(values) and all(isinstance(value, str) and value for value in values)
