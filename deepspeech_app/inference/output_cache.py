"""A network's outputs, kept so that another format, language model or threshold costs little."""

from collections.abc import Callable, Sequence

import numpy as np

from deepspeech_app.audio.samples import Samples
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.storage.cache import Cache

Run = Callable[[Sequence[Samples]], list[LogProbs]]

_IS_UNUSABLE = "The network's outputs are not kept in %s: %s."


class OutputCache:
    """Outputs by their samples. `network` is a hash of all else that they depend on."""

    def __init__(self, network: str, gigabytes: float) -> None:
        self.network = network
        self._cache = Cache("outputs", gigabytes, _IS_UNUSABLE)

    def run(self, signals: Sequence[Samples], run_network: Run) -> list[LogProbs]:
        """Each signal's outputs. Those that are not kept yet go through the network together."""
        keys = [self.network.encode() + signal.tobytes() for signal in signals]
        found = {n: kept[0] for n, key in enumerate(keys) if (kept := self._cache.find(key))}
        if missing := [number for number in range(len(signals)) if number not in found]:
            outputs = run_network([signals[number] for number in missing])
            for number, frames in zip(missing, outputs, strict=True):
                found[number] = np.ascontiguousarray(frames)
                self._cache.keep(keys[number], [found[number]])
        return [found[number] for number in range(len(signals))]
