"""Settings of the commands that work on data and runs, with no model."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar

from deepspeech_app.config.decoding import refuse_if_changed
from deepspeech_app.config.fields import REQUIRED, Section, setting
from deepspeech_app.config.model import SpectConfig
from deepspeech_app.config.text import Case, Punctuation, ReadsText, TextConfig, UnicodeForm
from deepspeech_app.errors import SettingError

Corpus = StrEnum(
    "Corpus",
    "an4 librispeech common_voice tedlium voxforge ljspeech kaldi folder manifest "
    "elan textgrid subtitles parquet iwslt",
)
LmUnit = StrEnum("LmUnit", "auto word character")
TableFormat = StrEnum("TableFormat", "text csv json")

LONG_ROW_SECONDS = 40.0  # a longer row trains badly, and its memory grows with the square


def as_strings(given: Any) -> list[str]:
    """The value of a key that takes one thing or [several]."""
    given = given or []
    return [str(each) for each in given] if isinstance(given, list) else [str(given)]


@dataclass(kw_only=True)
class WritesFiles(Section):
    """A command that guards the files it would replace."""

    overwrite: bool = setting(False, "Replace files that were edited, or that others wrote.")


@dataclass
class RunsConfig(Section):
    """Compare runs in a table."""

    folder: str = setting("runs", "Compare the runs below this folder or address.")
    format: TableFormat = setting(TableFormat.text, "How to print the table.")


@dataclass
class PrepareConfig(WritesFiles, ReadsText):
    """Write train, val and test manifests for a corpus."""

    corpus: Corpus = setting(REQUIRED, "The layout of the source.")
    source: Any = setting(None, "A folder, archive, manifest or URL, or [several] to merge.")
    target: str = setting(
        REQUIRED, "The folder for train.jsonl, val.jsonl and test.jsonl.", local=True
    )
    tier: Any = setting(None, "For elan and textgrid: the transcript's tier, or [several].")
    text_suffix: str | None = setting(
        None, "For folder, subtitles and iwslt: how the text files end, as in .en.srt or .que."
    )
    val_share: float = setting(0.07, "Share of the speech to validate on.", at_least=0, below=1)
    test_share: float = setting(0.07, "Share of the speech to test on.", at_least=0, below=1)
    seed: int = setting(0, "Seeds the choice of held-out speakers.", at_least=0)
    min_duration: float = setting(0.0, "Leave out shorter clips, in seconds.", at_least=0)
    max_duration: float | None = setting(None, "Leave out longer clips, in seconds.", above=0)

    @property
    def sources(self) -> list[str]:
        return as_strings(self.source)

    @property
    def tiers(self) -> list[str]:
        return as_strings(self.tier)

    def check(self) -> None:
        if self.tiers and self.corpus not in (Corpus.elan, Corpus.textgrid):
            self.refuse("tier", "it is for corpus=elan and corpus=textgrid")
        if self.text_suffix and self.corpus not in (Corpus.folder, Corpus.subtitles, Corpus.iwslt):
            self.refuse("text_suffix", "it is for corpus=folder, subtitles and iwslt")
        if self.val_share + self.test_share >= 1:
            self.refuse("test_share", "with val_share, it leaves nothing to train on")
        if self.max_duration and self.max_duration < self.min_duration:
            self.refuse("max_duration", "it must be at least min_duration")


@dataclass
class PackConfig(WritesFiles, ReadsText):
    """Pack a manifest's audio into shards, to train from a bucket."""

    manifest: str = setting(REQUIRED, "The manifest to pack.")
    target: str = setting(REQUIRED, "The folder or address for the shards and manifest.jsonl.")
    shard_minutes: float = setting(60.0, "Audio in each shard.", above=0)


@dataclass
class CheckDataConfig(Section):
    """The part of `train`'s data settings that decides which rows can be used."""

    prefix: ClassVar[str] = "data"

    labels_path: str | None = setting(None, "Report characters that these labels lack.")
    fastest_speed: float = setting(1.1, "The fastest speed change in training.", at_least=1)
    spect: SpectConfig = field(default_factory=SpectConfig)
    text: TextConfig = field(default_factory=TextConfig)

    def check(self) -> None:
        unused = ["window"]
        if self.spect.window_samples // 2 + 1 >= SpectConfig.mel_bands:  # else fewer are needed
            unused.append("mel_bands")
        refuse_if_changed(self.spect, unused, "it has no effect on which rows can be used")


@dataclass
class CheckConfig(ReadsText):
    """Describe a manifest, and list its problems."""

    manifest: Any = setting(REQUIRED, "The manifest to check, or [several], as for training.")
    val_manifest: Any = setting(None, "Also check this manifest or [several], and any overlap.")
    time_stride: int = setting(3, "Feature frames per output frame.", at_least=1)
    data: CheckDataConfig = field(default_factory=CheckDataConfig)

    def check(self) -> None:
        super().check()
        if not as_strings(self.manifest):
            self.refuse("manifest", "it names no file")


@dataclass
class BuildLmConfig(WritesFiles, ReadsText):
    """Estimate an n-gram language model."""

    manifest: Any = setting(
        REQUIRED, "A manifest, a .txt file with a sentence on each line, or [several]."
    )
    output: str = setting(
        REQUIRED, "The ARPA file to write; gzipped, if it ends in .gz.", local=True
    )
    unit: LmUnit = setting(LmUnit.auto, "Default: character for a script without spaces, or word.")
    order: int | None = setting(
        None, "The longest n-gram. Default: 3 words, or 6 characters.", at_least=1, at_most=10
    )
    case: Case = setting(Case.keep, "Convert the text to one case. Decoding ignores case.")
    punctuation: Punctuation = setting(Punctuation.keep, "As the model's data.text.punctuation.")
    unicode: UnicodeForm = setting(UnicodeForm.NFC, "As the model's data.text.unicode.")
    language: str | None = setting(None, "As the model's data.text.language.")
    letters: str = setting("", "As the model's data.text.letters.")
    numbers: bool = setting(False, "As the model's data.text.numbers.")
    replace: Any = setting(None, "As the model's data.text.replace.")

    @property
    def manifests(self) -> list[str]:
        return as_strings(self.manifest)

    def rules(self) -> TextConfig:
        names = ("case", "punctuation", "unicode", "language", "letters", "numbers", "replace")
        try:
            return TextConfig(**{name: getattr(self, name) for name in names})
        except SettingError as error:
            raise SettingError(str(error).replace("data.text.", "")) from None
