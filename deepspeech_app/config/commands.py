"""Settings of the commands other than `train`."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import ClassVar

from deepspeech_app.config.fields import REQUIRED, Section, setting


class Corpus(StrEnum):
    an4 = auto()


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
    corpus: Corpus = setting(REQUIRED, "Which corpus.")
    source: str | None = setting(None, "Its folder or archive. Without one, it is downloaded.")
    target: str = setting(REQUIRED, "The folder for train.jsonl, val.jsonl and test.jsonl.")
    val_share: float = setting(0.07, "Share of the speakers held out.", above=0, below=1)
    seed: int = setting(0, "Seeds the choice of held-out speakers.", at_least=0)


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
