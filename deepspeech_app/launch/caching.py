"""Filling the encoder's cache before step 1."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice, takewhile

from deepspeech_app.data.batch import Batch
from deepspeech_app.data.loader import Step
from deepspeech_app.data.plan import Position
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.terminal import progress_bar
from deepspeech_app.training.run import Run


def precompute(model: AcousticModel, batch: Batch) -> bool:
    """Cache what the model can of a batch. Gives whether more can be cached."""
    return model.precompute(batch.signals, batch.lengths, batch.joins)


def fill_cache(run: Run) -> None:
    """Encode every clip that the model can cache. Raises Preempted.

    Training would fill the cache too, but its progress would then say little.
    """
    model = run.state.model
    durations = run.data.train.durations
    epochs = min(model.audio_variants, int(run.config.training.epochs))
    if not epochs:
        return
    total = epochs * durations.sum()
    done = 0.0
    title = "Filling the encoder's cache"
    with closing(run.loader.steps(Position())) as steps, progress_bar(title) as show:
        planned: Iterator[Step] = takewhile(lambda step: step.position.epoch < epochs, steps)
        for step in islice(planned, run.config.training.max_steps):
            has_room = all(precompute(model, batch) for batch in step.batches.values())
            run.ranks.stop_if_signalled()
            if not all(run.ranks.gather(has_room)):
                return
            done += sum(durations[rows].sum() for rows in step.micro_batches)
            show(done / total)
