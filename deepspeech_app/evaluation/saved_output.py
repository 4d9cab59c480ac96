"""`save_output`, in the predecessor's form: a list of (probabilities, lengths, references)."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.storage.outputs import Writer


@contextmanager
def saving_output(path: str | None, writer: Writer) -> Iterator[Callable[[LogProbs, str], None]]:
    """Yield a function that saves an utterance as a batch of one. They wait on disk."""
    entries: list[tuple[tuple[int, ...], str]] = []
    with tempfile.NamedTemporaryFile() as spool:

        def save(log_probs: LogProbs, reference: str) -> None:
            spool.write(np.exp(log_probs).tobytes())
            entries.append((log_probs.shape, reference))

        yield save
        if path:
            spool.flush()
            sizes = [frames * labels for (frames, labels), _ in entries]
            parts = torch.from_file(spool.name, size=sum(sizes), dtype=torch.float32).split(sizes)
            batches = [
                (part.view(1, *shape), torch.tensor(shape[:1]), [reference])
                for part, (shape, reference) in zip(parts, entries, strict=True)
            ]
            with writer.open(path) as file:
                torch.save(batches, file)
