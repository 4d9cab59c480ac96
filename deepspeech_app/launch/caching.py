"""Filling the encoder's cache before step 1."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice, takewhile

from deepspeech_app.data.batch import Batch
from deepspeech_app.data.loader import Step
from deepspeech_app.data.plan import Position
from deepspeech_app.models.base import Audio
from deepspeech_app.terminal import progress_bar
from deepspeech_app.training.run import Run


def fill_cache(run: Run) -> None:
    """Encode every clip that the model can cache. Raises Preempted.

    Training would fill the cache too, but in emptier batches, and its progress would say little.
    """
    model = run.state.model
    if epochs := min(model.audio_variants, int(run.config.training.epochs)):
        with closing(_audio_to_cache(run, epochs)) as batches:
            model.precompute(batches)


def _audio_to_cache(run: Run, epochs: int) -> Generator[Audio, None, None]:
    validation = sum(dataset.durations.sum() for dataset in run.data.validation.values())
    total = epochs * run.data.train.durations.sum() + validation
    done = 0.0
    title = "Encoding the clips that are not cached yet"
    with closing(_rounds(run, epochs)) as rounds, progress_bar(title) as show:
        for batches, seconds in rounds:
            if not all(run.ranks.gather(run.state.model.can_precompute)):
                return
            for batch in batches:
                yield batch.audio
            run.ranks.stop_if_signalled()
            done += seconds
            show(min(done / total, 1))


def _rounds(run: Run, epochs: int) -> Generator[tuple[list[Batch], float], None, None]:
    """This rank's batches, and about how many seconds all ranks have in that round."""
    durations = run.data.train.durations
    with closing(run.loader.steps(Position())) as steps:
        planned: Iterator[Step] = takewhile(lambda step: step.position.epoch < epochs, steps)
        for step in islice(planned, run.config.training.max_steps):
            seconds = sum(durations[rows].sum() for rows in step.micro_batches)
            yield list(step.batches.values()), seconds
    # Or the first validation would encode them, and spoil the estimate of the time left.
    for dataset in run.data.validation.values():
        with closing(run.loader.validation_batches(dataset)) as batches:
            for batch in batches:
                seconds = dataset.durations[batch.indices].sum() if batch else 0.0
                yield [batch] if batch else [], seconds * run.ranks.size
