"""TensorBoard's event file. Each launch writes it anew from the history, so no curve breaks."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from deepspeech_app.data.dataset import Dataset
from deepspeech_app.errors import AudioError
from deepspeech_app.model.network import DeepSpeech
from deepspeech_app.tracking.curves import scalars
from deepspeech_app.tracking.events import Sample, StepReport, Tracker, ValidationReport


class TensorBoard(Tracker):
    def __init__(
        self,
        folder: Path,
        owner: str,
        history: list[str],
        settings: dict[str, Any],
        model: DeepSpeech,
        validation: Mapping[str, Dataset],
        log_params: bool,
    ) -> None:
        self._history, self._written = history, 0
        self._model, self._validation, self._log_params = model, validation, log_params
        self._heard: set[str] = set()  # the samples whose audio is in the file
        folder.mkdir(parents=True, exist_ok=True)
        suffix = hashlib.sha256(owner.encode()).hexdigest()[:8]  # others' files are left alone
        earlier = sorted(folder.glob(f"events.out.tfevents.*.{suffix}"))
        self._file = (folder / f"events.out.tfevents.{time.time_ns()}.{suffix}").open("wb")
        self._writer = RecordWriter(self._file)
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))
        headlines = {f"validation/{name}": 0.0 for name in (settings["training.monitor"], "loss")}
        for part in summary.hparams(_hyperparameters(settings), headlines)[:2]:
            self._add(part, 0)
        self._replay(earlier)
        for path in earlier:
            path.unlink()

    def _replay(self, earlier: list[Path]) -> None:
        """Scalars come from the history; their times, and all that is heavier, from old files."""
        records = [json.loads(line) for line in self._history]
        validated = {record["step"] for record in records if record["event"] == "validation"}
        times, seen = {}, set()
        for event in _read(earlier):
            first = event.summary.value[0]
            if first.HasField("simple_value"):
                times[event.step] = event.wall_time
            elif event.step in validated and (first.tag, event.step) not in seen:
                seen.add((first.tag, event.step))
                self._heard.add(first.tag)
                self._write(event)
        self._catch_up(times)

    def step(self, report: StepReport) -> None:
        self._catch_up({})

    def validation(self, report: ValidationReport) -> None:
        self._catch_up({})
        if report.event != "validation":
            return
        for number, sample in enumerate(report.samples, 1):
            self._add_sample(f"sample_{number}", sample, report.step)
        for name, weights in self._model.named_parameters() if self._log_params else []:
            for group, values in (("weights", weights), ("gradients", weights.grad)):
                if values is not None and values.isfinite().all():
                    array = values.detach().cpu().numpy()
                    self._add(summary.histogram(f"{group}/{name}", array, 64), report.step)
        self._file.flush()

    def _add_sample(self, tag: str, sample: Sample, step: int) -> None:
        # Indented, so that Markdown shows it as it is.
        text = f"    reference:  {sample.reference}\n    hypothesis: {sample.hypothesis}"
        self._add(summary.text(f"{tag}/transcript", text), step)
        if f"{tag}/audio" in self._heard:
            return
        try:
            signal = torch.tensor(self._validation[sample.set_name].signal(sample.number))
        except AudioError:
            return
        self._heard.add(f"{tag}/audio")
        rate = self._model.spect.sample_rate
        self._add(summary.audio(f"{tag}/audio", signal.clamp(-1, 1), rate), step)
        features, _ = self._model.features(
            signal[None].to(self._model.device), torch.tensor([len(signal)])
        )
        image = features[0].T.flip(0).cpu()  # low frequencies at the bottom
        image = (image - image.min()) / (image.max() - image.min()).clamp(min=1e-6)
        self._add(summary.image(f"{tag}/spectrogram", image, dataformats="HW"), step)

    def _catch_up(self, times: dict[int, float]) -> None:
        for record in map(json.loads, self._history[self._written :]):
            values = [Summary.Value(tag=k, simple_value=v) for k, v in scalars(record).items()]
            self._add(Summary(value=values), record["step"], times.get(record["step"]))
        self._written = len(self._history)
        self._file.flush()

    def _add(self, values: Any, step: int, wall_time: float | None = None) -> None:
        self._write(Event(wall_time=wall_time or time.time(), step=step, summary=values))

    def _write(self, event: Any) -> None:
        self._writer.write(event.SerializeToString())

    def close(self) -> None:
        self._file.close()


def _hyperparameters(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value if isinstance(value, int | float | str) else json.dumps(value)
        for key, value in settings.items()
        if not key.startswith(("checkpointing.", "visualization."))
    }


def _read(paths: list[Path]) -> Iterator[Any]:
    """The events with values. The loader stops quietly at a record that a kill cut short."""
    for path in paths:
        for record in RawEventFileLoader(str(path)).Load():
            if (event := Event.FromString(record)).summary.value:
                yield event
