"""Running a recogniser over a manifest."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from deepspeech_app.audio.decode import Samples
from deepspeech_app.data.dataset import Indices, Utterances
from deepspeech_app.data.plan import Budget, by_length
from deepspeech_app.data.prefetch import prefetch
from deepspeech_app.errors import AudioError
from deepspeech_app.inference.recogniser import Recogniser

_BATCH_SECONDS = 300.0  # keeps a batch of long recordings within memory


@dataclass(frozen=True)
class Recognised:
    rows: list[int]
    references: list[str]
    log_probs: Tensor
    lengths: Tensor


def recognise_all(
    recogniser: Recogniser, utterances: Utterances, batch_size: int, workers: int
) -> Iterator[Recognised]:
    """Every row, in batches of similar length."""

    def read(row: int) -> Samples:
        try:
            return utterances.read(row, recogniser.sample_rate)
        except AudioError as error:
            raise AudioError(f"{utterances.where(row)}: {error}.") from error

    def load(rows: Indices) -> tuple[list[int], list[Samples]]:
        return rows.tolist(), [read(row) for row in rows.tolist()]

    batches = [
        rows[start : start + batch_size]
        for rows in by_length(utterances.durations, Budget(_BATCH_SECONDS))
        for start in range(0, len(rows), batch_size)
    ]
    for rows, signals in prefetch(load, batches, workers):
        references = [recogniser.alphabet.normalise(utterances.texts[row]) for row in rows]
        yield Recognised(rows, references, *recogniser.run(signals))
