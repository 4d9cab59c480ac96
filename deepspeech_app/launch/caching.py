"""Filling the encoder's cache before step 1."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice, takewhile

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
    durations = run.data.train.durations
    total = epochs * durations.sum()
    done = 0.0
    title = "Encoding the clips that are not cached yet"
    with closing(run.loader.steps(Position())) as steps, progress_bar(title) as show:
        planned: Iterator[Step] = takewhile(lambda step: step.position.epoch < epochs, steps)
        for step in islice(planned, run.config.training.max_steps):
            if not all(run.ranks.gather(run.state.model.can_precompute)):
                return
            for batch in step.batches.values():
                yield batch.audio
            run.ranks.stop_if_signalled()
            done += sum(durations[rows].sum() for rows in step.micro_batches)
            show(done / total)
