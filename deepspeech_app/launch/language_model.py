"""The last stage of a run: an n-gram model of the transcripts, tuned on the validation set.

Transcripts can be read back from such a model. So there are two: the full one, for the run's
owner, and one for the file to share, which has no sequence of words that was said only once.
"""

import logging
from functools import partial
from typing import Any

import numpy as np

from deepspeech_app.audio.samples import Samples
from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.config.text import Tokens
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.data.dataset import Dataset
from deepspeech_app.data.prefetching import Fault, attempt
from deepspeech_app.data.speech import SpeechDataset
from deepspeech_app.decoding.decoder import Decoder, build_decoder
from deepspeech_app.decoding.kneser_ney import estimate
from deepspeech_app.decoding.tuning import search_weights
from deepspeech_app.errors import AudioError, StoreError
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.tasks import TASKS
from deepspeech_app.text.alphabet import is_unspaced
from deepspeech_app.training import signals
from deepspeech_app.training.outages import DataWaiter
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.run import Run

log = logging.getLogger(__name__)

_MAX_TUNING_SECONDS = 900
# Times that an n-gram was said. Single words all stay: leaving out the rare ones cost 4 points of
# WER on Mboshi.
_SHARED_FROM = 2


def add_language_model(run: Run) -> None:
    """Build and tune the two models, if the run wants them and has none yet.

    Rank 0 does it alone. On a signal it raises Preempted and changes nothing.
    """
    results = run.state.results
    data = run.data
    final = results.final_model
    if not (run.config.training.build_lm and run.ranks.is_main and final) or results.language_model:
        return
    model = run.model_with(final.state_dict).eval()
    frame_seconds = model.frame_samples / model.spect.sample_rate
    greedy = build_decoder(data.alphabet, frame_seconds, LmConfig())
    recogniser = Recogniser(model, greedy, 0, TASKS["speech"], run.config.training.precision)
    frames, references = _tuning_clips(run, recogniser)
    texts = [data.alphabet.normalise(text) for text in _transcripts(data.train)]
    full = _tuned(texts, 1, greedy, frames, references)
    shared = _tuned(texts, _SHARED_FROM, greedy, frames, references)
    results.language_model = full | {"shared": shared}

    position = run.state.position
    record = {"event": "language_model", "step": position.step, "epoch": position.epoch}
    scores = {"wer": full["wer"], "greedy_wer": full["greedy_wer"], "shared_wer": shared["wer"]}
    run.record(record | full["weights"] | scores)


def _transcripts(dataset: Dataset) -> list[str]:
    """Each clip's text. A row that is listed twice was still said only once."""
    assert isinstance(dataset, SpeechDataset)
    keys = dataset.spans().keys().tolist()
    said = dict.fromkeys((key, dataset.clip(index).text) for index, key in enumerate(keys))
    return [text for _, text in said]


def _tuned(
    texts: list[str], min_count: int, greedy: Decoder, frames: list[LogProbs], references: list[str]
) -> dict[str, Any]:
    """Estimate a model, and tune it. One that does not help keeps its scores and loses its text."""
    alphabet = greedy.alphabet
    is_spelled = alphabet.config.tokens in (Tokens.character, Tokens.bpe)
    arpa = "".join(estimate(texts, is_spelled and is_unspaced(texts), min_count=min_count))
    decoder = build_decoder(
        alphabet, greedy.frame_seconds, LmConfig(), {"arpa": arpa, "weights": {}}
    )
    title = "Tuning the language model" if min_count == 1 else "Tuning the one to share"
    weights, wer, greedy_wer = search_weights(
        decoder, frames, references, _stop_if_signalled, title
    )
    if wer >= greedy_wer:
        arpa = ""
    return {"arpa": arpa, "weights": weights, "wer": wer, "greedy_wer": greedy_wer}


def _tuning_clips(run: Run, recogniser: Recogniser) -> tuple[list[LogProbs], list[str]]:
    """The network's output for an even sample of the validation clips, and their texts."""
    data = run.data
    names = (
        [run.config.training.monitor_set]
        if run.config.training.monitor_set
        else list(data.validation)
    )
    sets = [data.validation[name] for name in names]
    rows = [(dataset, index) for dataset in sets for index in range(len(dataset.durations))]
    stride = int(np.ceil(sum(dataset.durations.sum() for dataset in sets) / _MAX_TUNING_SECONDS))
    frames = []
    references = []
    alone = Ranks(recogniser.model.device)
    waiter = DataWaiter(run.config.data, alone, run.state.results.notes, len(data.train.durations))
    for dataset, index in rows[::stride]:
        _stop_if_signalled()
        if (signal := waiter(attempt(partial(_read, dataset), index))) is None:
            continue
        frames += recogniser.run([signal])
        references.append(data.alphabet.normalise(dataset.clip(index).text))
    return frames, references


def _read(dataset: Dataset, index: int, faults: list[Fault]) -> Samples | None:
    try:
        return dataset.signal(index)
    except (AudioError, StoreError) as error:
        faults.append(Fault.of(error, dataset.clip(index).where))
        return None


def _stop_if_signalled() -> None:
    if number := signals.received():
        raise signals.Preempted(number)
