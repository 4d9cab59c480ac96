"""TensorBoard's event files. Each launch continues them from the history, so no curve breaks."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import torch
from torch.utils.tensorboard import SummaryWriter

from deepspeech_app.config.fields import Settings
from deepspeech_app.config.model import Normalization
from deepspeech_app.data.dataset import Dataset
from deepspeech_app.errors import AudioError
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.models.features import Spectrogram
from deepspeech_app.storage.local import write_text
from deepspeech_app.tracking.curves import hyperparameters, scalars
from deepspeech_app.training.reports import Sample, StepReport, Tracker, ValidationReport


class TensorBoard(Tracker):
    def __init__(
        self,
        folder: Path,
        run_id: str,
        history: list[str],
        next_step: int,
        settings: Settings,
        model: AcousticModel,
        validation: Mapping[str, Dataset],
    ) -> None:
        """`next_step` is the first step at which this launch may record something new."""
        self._history, self._settings = history, settings
        self._model, self._validation = model, validation
        # The last step in this folder's files. They lag if another machine has trained since.
        self._marker = folder / f".last_step_{hashlib.sha256(run_id.encode()).hexdigest()[:8]}"
        first = min(next_step, int(self._marker.read_text()) + 1) if self._marker.exists() else 0
        self._written = sum(json.loads(line)["step"] < first for line in history)
        self._needs_audio = True
        # TensorBoard hides older events from `purge_step` on: those of steps that a kill undid.
        self._writer = SummaryWriter(str(folder), purge_step=first)
        self._add_hyperparameters()
        self._add_scalars()

    def step(self, report: StepReport) -> None:
        self._add_scalars()

    def validation(self, report: ValidationReport) -> None:
        self._add_scalars()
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
        if self._settings["visualization.log_params"]:
            for name, weights in self._model.named_parameters():
                for group, values in (("weights", weights), ("gradients", weights.grad)):
                    if values is not None and values.isfinite().all():
                        self._writer.add_histogram(f"{group}/{name}", values, report.step, 64)
        self._writer.flush()

    def _add_audio(self, tag: str, sample: Sample, step: int) -> None:
        signal = torch.tensor(self._validation[sample.set_name].signal(sample.number))
        spect = self._model.spect
        self._writer.add_audio(f"{tag}/audio", signal.clamp(-1, 1), step, spect.sample_rate)
        features = Spectrogram(spect, Normalization.none)(signal[None], torch.tensor([len(signal)]))
        image = features[0][0].T.flip(0)  # low frequencies at the bottom
        image = (image - image.min()) / (image.max() - image.min()).clamp(min=1e-6)
        self._writer.add_image(f"{tag}/spectrogram", image, step, dataformats="HW")

    def _add_scalars(self) -> None:
        records = [json.loads(line) for line in self._history[self._written :]]
        for record in records:
            for name, value in scalars(record).items():
                self._writer.add_scalar(name, value, record["step"])
        if records:
            self._written += len(records)
            self._writer.flush()
            write_text(self._marker, str(records[-1]["step"]))

    def _add_hyperparameters(self) -> None:
        """The settings, with the latest validation scores."""
        settings = hyperparameters(self._settings)
        last = next((line for line in reversed(self._history) if '"validation"' in line), "{}")
        names, record = ("loss", str(settings["training.monitor"])), json.loads(last)
        scores = {
            f"hparams/{n}": float("nan" if record.get(n) is None else record[n]) for n in names
        }
        self._writer.add_hparams(settings, scores, None, "hparams", record.get("step", 0))

    def close(self) -> None:
        self._add_hyperparameters()
        self._writer.close()
