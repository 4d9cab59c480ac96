"""Settings of the commands other than `train`."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, ClassVar

from deepspeech_app.config.fields import REQUIRED, Section, setting
from deepspeech_app.config.model import SpectConfig
from deepspeech_app.config.text import TextConfig


class Corpus(StrEnum):
    an4 = auto()
    librispeech = auto()
    common_voice = auto()
    tedlium = auto()
    voxforge = auto()
    ljspeech = auto()
    kaldi = auto()
    folder = auto()
    manifest = auto()


class ReportFormat(StrEnum):
    text = auto()
    json = auto()


class TranscriptFormat(StrEnum):
    text = auto()
    json = auto()
    jsonl = auto()


class TableFormat(StrEnum):
    text = auto()
    csv = auto()
    json = auto()


@dataclass
class RunsConfig(Section):
    folder: str = setting("runs", "Compare the runs below this folder or gs:// address.")
    format: TableFormat = setting(TableFormat.text, "How to print the table.")


@dataclass
class PrepareConfig(Section):
    corpus: Corpus = setting(REQUIRED, "The source's layout.")
    source: Any = setting(None, "A folder, archive, manifest or URL, or [several] to merge.")
    target: str = setting(REQUIRED, "The folder for train.jsonl, val.jsonl and test.jsonl.")
    val_share: float = setting(
        0.07, "Share of speakers held out, if the corpus has no such part.", at_least=0, below=1
    )
    test_share: float = setting(0.07, "The same, for the test set.", at_least=0, below=1)
    seed: int = setting(0, "Seeds the choice of held-out speakers.", at_least=0)
    min_duration: float = setting(0.0, "Leave out shorter clips, in seconds.", at_least=0)
    max_duration: float | None = setting(None, "Leave out longer ones.", above=0)

    @property
    def sources(self) -> list[str]:
        given = self.source or []
        return [str(source) for source in given] if isinstance(given, list) else [str(given)]

    def check(self) -> None:
        if self.val_share + self.test_share >= 1:
            self.refuse("test_share", "with val_share, it leaves nothing to train on")
        if self.max_duration and self.max_duration < self.min_duration:
            self.refuse("max_duration", "it must be at least min_duration")


@dataclass
class CheckDataConfig(Section):
    prefix: ClassVar[str] = "data"

    labels_path: str | None = setting(None, "Report characters that these labels lack.")
    fastest_speed: float = setting(1.1, "The fastest speed change in training.", at_least=1)
    spect: SpectConfig = field(default_factory=SpectConfig)
    text: TextConfig = field(default_factory=TextConfig)


@dataclass
class CheckConfig(Section):
    manifest: str = setting(REQUIRED, "The manifest to check, as for training.")
    val_manifest: str | None = setting(None, "Also check this one, and its overlap with the first.")
    time_stride: int = setting(3, "Feature frames for each output of the network.", at_least=1)
    data: CheckDataConfig = field(default_factory=CheckDataConfig)


@dataclass
class LoadConfig(Section):
    prefix: ClassVar[str] = "model"

    model_path: str = setting(REQUIRED, "A checkpoint, a run folder or a gs:// address.")
    cuda: bool | None = setting(None, "Use an accelerator. Default: if there is one.")
    use_half: bool = setting(False, "Run the network in 16-bit floats.")


@dataclass
class EvaluateConfig(Section):
    model: LoadConfig = field(default_factory=LoadConfig)
    test_manifest: str = setting(REQUIRED, "The utterances to score.")
    batch_size: int = setting(20, "Most utterances in a batch.", at_least=1)
    num_workers: int = setting(1, "Threads that load audio; 0 loads in line.", at_least=0)
    verbose: bool = setting(False, "Show each reference and hypothesis, on stderr.")
    save_output: str | None = setting(
        None, "Save (probabilities, lengths, references) of each batch to this file."
    )
    format: ReportFormat = setting(ReportFormat.text, "How to print the scores.")


@dataclass
class TranscribeConfig(Section):
    model: LoadConfig = field(default_factory=LoadConfig)
    audio_path: str = setting(REQUIRED, "A recording, a folder of them, or a glob.")
    format: TranscriptFormat = setting(TranscriptFormat.text, "How to print the transcripts.")
