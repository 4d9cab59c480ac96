"""The table of commands."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from deepspeech_app.config.checkpointing import CHECKPOINTING
from deepspeech_app.config.commands import (
    BuildLmConfig,
    CheckConfig,
    EvaluateConfig,
    ExportConfig,
    PrepareConfig,
    RunsConfig,
    ServeConfig,
    TranscribeConfig,
    TuneLmConfig,
)
from deepspeech_app.config.fields import Section
from deepspeech_app.config.model import MODELS
from deepspeech_app.config.optim import OPTIMIZERS, SCHEDULES
from deepspeech_app.config.train import TrainConfig


@dataclass(frozen=True)
class Command:
    """Its code is `run` in the module of its name, which is imported only when it runs."""

    name: str
    summary: str
    example: str
    schema: type[Section]
    groups: Mapping[str, Mapping[str, type[Section]]] = field(default_factory=dict)

    @property
    def module(self) -> str:
        return f"deepspeech_app.cli.{self.name.replace('-', '_')}"


_ALL = [
    Command(
        "train",
        "Train a recogniser. Repeat the command to resume it.",
        "optim=adam model=bidirectional data.train_manifest=train.jsonl",
        TrainConfig,
        {
            "optim": OPTIMIZERS,
            "model": MODELS,
            "schedule": SCHEDULES,
            "checkpointing": CHECKPOINTING,
        },
    ),
    Command(
        "prepare",
        "Write train, val and test manifests for a corpus.",
        "corpus=an4 target=data/an4",
        PrepareConfig,
    ),
    Command(
        "check", "Describe a manifest, and list its problems.", "manifest=train.csv", CheckConfig
    ),
    Command(
        "evaluate",
        "Score a model on a manifest.",
        "model.model_path=runs/an4 test_manifest=data/an4/test.jsonl",
        EvaluateConfig,
    ),
    Command(
        "transcribe",
        "Turn recordings into text.",
        "model.model_path=runs/an4 audio_path=clip.wav",
        TranscribeConfig,
    ),
    Command(
        "build-lm",
        "Estimate an n-gram language model.",
        "manifest=train.jsonl output=lm.arpa",
        BuildLmConfig,
    ),
    Command(
        "tune-lm",
        "Find a language model's best weights.",
        "model.model_path=runs/an4 val_manifest=val.jsonl lm.lm_path=lm.arpa",
        TuneLmConfig,
    ),
    Command(
        "serve",
        "Transcribe over HTTP, with a page to try it on.",
        "model.model_path=runs/an4",
        ServeConfig,
    ),
    Command(
        "export",
        "Write a model as one ONNX file.",
        "model.model_path=runs/an4 output=an4.onnx",
        ExportConfig,
    ),
    Command("runs", "Compare runs in a table.", "folder=runs format=csv", RunsConfig),
]
COMMANDS = {command.name: command for command in _ALL}
