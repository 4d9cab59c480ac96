"""TensorBoard's event files. Each launch continues them from the history, so no curve breaks."""

import hashlib
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch

from deepspeech_app.config.model import Normalization
from deepspeech_app.errors import AudioError
from deepspeech_app.models.features import Spectrogram
from deepspeech_app.storage.local import write_text
from deepspeech_app.tracking.curves import hyperparameters, scalars
from deepspeech_app.tracking.run_info import RunInfo
from deepspeech_app.training.reports import Record, Sample, Tracker, ValidationReport


class TensorBoard(Tracker):
    """Writes the curves, samples of the validation set, and the settings."""

    def __init__(self, run: RunInfo) -> None:
        from torch.utils.tensorboard import SummaryWriter  # slow to import

        self._run = run
        self._needs_audio = True
        self._marker = _marker(run)
        first = 0
        if self._marker.exists():
            first_new = run.steps_done if run.validation_is_due else run.steps_done + 1
            first = min(first_new, int(self._marker.read_text()) + 1)
        # TensorBoard hides older events from `purge_step` on: those of steps that a kill undid.
        self._writer = SummaryWriter(str(self._marker.parent), purge_step=first)
        records = [json.loads(line) for line in run.history]
        validations = [record for record in records if record["event"] == "validation"]
        self._scores = validations[-1] if validations else {}
        self._add_hyperparameters()
        self._add_scalars([record for record in records if record["step"] >= first])

    def history(self, lines: Sequence[str]) -> None:
        record = json.loads(lines[-1])
        self._add_scalars([record])
        if record["event"] == "validation":
            self._scores = record

    def validation(self, report: ValidationReport) -> None:
        if report.event != "validation":
            return
        for number, sample in enumerate(report.samples, 1):
            # Indented, so that Markdown shows it as plain text.
            text = f"    reference:  {sample.reference}\n    hypothesis: {sample.hypothesis}"
            self._writer.add_text(f"sample_{number}/transcript", text, report.step)
            if self._needs_audio:
                with suppress(AudioError):  # the loader reports it
                    self._add_audio(f"sample_{number}", sample, report.step)
        self._needs_audio = False
        if self._run.config.visualization.log_params:
            for name, weights in self._run.model.named_parameters():
                for group, values in (("weights", weights), ("gradients", weights.grad)):
                    if values is not None and values.isfinite().all():
                        self._writer.add_histogram(f"{group}/{name}", values, report.step, 64)
        self._writer.flush()

    def _add_audio(self, tag: str, sample: Sample, step: int) -> None:
        signal = torch.tensor(self._run.validation_sets[sample.set_name].signal(sample.number))
        spect = self._run.model.spect
        self._writer.add_audio(f"{tag}/audio", signal.clamp(-1, 1), step, spect.sample_rate)
        features = Spectrogram(spect, Normalization.none)(signal[None], torch.tensor([len(signal)]))
        image = features[0][0].T.flip(0)  # low frequencies at the bottom
        image = (image - image.min()) / (image.max() - image.min()).clamp(min=1e-6)
        self._writer.add_image(f"{tag}/spectrogram", image, step, dataformats="HW")

    def _add_scalars(self, records: list[Record]) -> None:
        for record in records:
            for name, value in scalars(record).items():
                self._writer.add_scalar(name, value, record["step"])
        if records:
            self._writer.flush()
            write_text(self._marker, str(records[-1]["step"]))

    def _add_hyperparameters(self) -> None:
        """Write the settings, with the latest validation scores."""
        scores = {}
        for name in ("loss", str(self._run.config.training.monitor)):
            score = self._scores.get(name)
            scores[f"hparams/{name}"] = math.nan if score is None else score
        settings = hyperparameters(self._run.config)
        self._writer.add_hparams(settings, scores, None, "hparams", self._scores.get("step", 0))

    def close(self) -> None:
        self._add_hyperparameters()
        self._writer.close()


def _marker(run: RunInfo) -> Path:
    """The file beside the events that holds their last step. They lag if others trained since."""
    log_dir = run.config.visualization.log_dir
    owner = str(run.folder.local.resolve()) if log_dir else ""  # runs may share a log_dir
    name = f".last_step_{hashlib.sha256(owner.encode()).hexdigest()[:8]}"
    return Path(log_dir or run.folder.local / "tensorboard", *run.name_parts, name)
