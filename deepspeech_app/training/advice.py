"""What to do next: a few suggestions from a finished run's curves and data, with their commands."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from deepspeech_app.config.model import PretrainedConfig
from deepspeech_app.config.train import Monitor, TrainConfig
from deepspeech_app.training.state import Run

_SCRATCH_HOURS = 50  # with less speech than this, a pretrained encoder is far better
_PRETRAINED_HOURS = 1  # with less than this, no setting helps as much as more speech
_NEGLIGIBLE_LOSS = 0.1  # in nats for each clip
_NEW_RUN = tuple(f"checkpointing.{kind}save_folder" for kind in ("", "gcs_", "s3_", "oss_"))


@dataclass(frozen=True)
class CommandLine:
    program: str = "deepspeech-app"
    overrides: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)

    def train(self, *added: str, without: tuple[str, ...] = ()) -> str:
        """This command, with some keys replaced and those that start with `without` left out."""
        dropped = (*without, *(word.lstrip("+").partition("=")[0] + "=" for word in added))
        kept = [word for word in self.overrides if not word.lstrip("+").startswith(dropped)]
        kept = [re.sub(r"='([^'\\]*)'$", r"=\1", word) for word in kept]  # Hydra's quotes
        return f"{self.program} train {shlex.join([*kept, *added, *self.flags])}"


def next_steps(run: Run, config: TrainConfig, command: CommandLine) -> Iterator[tuple[str, str]]:
    """Each suggestion, and the command that follows it."""
    results, final = run.state.results, run.state.results.final_model
    records = [json.loads(line) for line in results.history if '"validation"' in line]
    losses = [record["loss"] for record in records if record["loss"] is not None]
    if not final or len(losses) < 3:
        return
    hours, wer = run.data.train.durations.sum() / 3600, final.metrics.get("wer", 0)
    amount = f"{hours:.1f} h" if hours >= 1 else f"{60 * hours:.2g} min"
    is_pretrained = isinstance(config.model, PretrainedConfig)
    if not is_pretrained and hours < _SCRATCH_HOURS and wer > 25 and config.data.train_manifests:
        network = (
            "model",
            "optim",
            "schedule",
            "experiment",
            "training.",
            "data.spect",
            "data.batch",
        )
        yield (
            f"{amount} is too little speech to train from scratch. Use a pretrained encoder",
            command.train("+experiment=few_hours", *_manifests(config), without=network + _NEW_RUN),
        )
    if is_pretrained and hours < _PRETRAINED_HOURS and wer > 25 and config.data.train_manifests:
        manifests = _typed([*config.data.train_manifests, "more.csv"])
        yield (
            f"{amount} is little speech, so more of it helps most. "
            "List it in more.csv, and train on both",
            command.train(f"data.train_manifest={manifests}", without=_NEW_RUN),
        )

    lowest, score, epochs = min(losses), run.data.monitor, int(run.training.epochs)
    errors = [100 - r[score] if score is Monitor.accuracy else r[score] for r in records]
    earlier = min(errors[: 2 * len(errors) // 3])
    # The error falls at the end of any decaying schedule, so the loss has to agree.
    has_lower_loss = lowest < 0.99 * min(losses[: 2 * len(losses) // 3])
    is_improving = has_lower_loss and min(errors) < min(0.95 * earlier, earlier - 0.5)
    if losses[-1] > 1.15 * lowest + _NEGLIGIBLE_LOSS:
        dropout = min(0.5, round(getattr(config.model, "dropout", 0.5) + 0.1, 2))
        if dropout > getattr(config.model, "dropout", 0.5):
            yield (
                f"It overfits: the validation loss rose from {lowest:.1f} to {losses[-1]:.1f}. "
                "More speech helps most. Otherwise, raise the dropout",
                command.train(f"model.dropout={dropout}", without=_NEW_RUN),
            )
    elif is_improving and not run.has_stopped_early:
        yield (
            f"It was still improving: the last third cut the error from {earlier:.1f}% to "
            f"{min(errors):.1f}%. Train a new run for longer",
            command.train(
                f"training.epochs={2 * epochs}", without=(*_NEW_RUN, "training.max_steps")
            ),
        )

    if score is Monitor.wer and 5 < wer < 95 and not results.language_model:
        yield (
            "A language model usually lowers the WER. Add one to this run",
            command.train("training.build_lm=true"),
        )


def _manifests(config: TrainConfig) -> list[str]:
    """A recipe may have supplied them, and the suggestion replaces the recipe."""
    words = [f"data.train_manifest={_typed(config.data.train_manifest)}"]
    return words + [f"data.val_manifest={_typed(v)}" for v in [config.data.val_manifest] if v]


def _typed(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{path!r}" for name, path in value.items()) + "}"
    if isinstance(value, list) and all(
        re.fullmatch(r"[\w./-]+\.\w+", path, re.ASCII) for path in value
    ):
        return f"[{','.join(value)}]"
    return str(value).replace("', '", "','")
