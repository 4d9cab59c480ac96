"""The last stage of a run: an n-gram model of the transcripts, tuned on the validation set."""

import logging
from dataclasses import asdict
from functools import partial

import numpy as np

from deepspeech_app.audio.samples import Samples
from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.config.text import Tokens
from deepspeech_app.ctc.kneser_ney import estimate
from deepspeech_app.data.dataset import Dataset
from deepspeech_app.data.prefetching import Fault, attempt
from deepspeech_app.errors import AudioError, StoreError
from deepspeech_app.evaluation.lm_tuning import search_weights
from deepspeech_app.inference.decoder import build_decoder
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.tasks import TASKS
from deepspeech_app.text.alphabet import is_unspaced
from deepspeech_app.tracking.history import to_line
from deepspeech_app.training.launch import signals
from deepspeech_app.training.launch.ranks import Ranks
from deepspeech_app.training.outages import DataWaiter
from deepspeech_app.training.state import Run

log = logging.getLogger(__name__)

_MAX_TUNING_SECONDS = 900


def add_language_model(run: Run) -> None:
    """Runs on rank 0 alone, once. On a signal it raises Preempted and changes nothing."""
    results, data, final = run.state.results, run.data, run.state.results.final_model
    if not (run.training.build_lm and run.ranks.is_main and final) or results.language_model:
        return
    texts = [data.alphabet.normalise(data.train.text(n)) for n in range(len(data.train.durations))]
    is_spelled = data.alphabet.config.tokens in (Tokens.character, Tokens.bpe)
    arpa = "".join(estimate(texts, is_spelled and is_unspaced(texts)))
    model = run.model_with(final.state_dict).eval()
    seconds = model.frame_samples / model.spect.sample_rate
    decoder = build_decoder(data.alphabet, seconds, LmConfig(), {"arpa": arpa, "weights": {}})
    recogniser = Recogniser(model, decoder, 0, TASKS["speech"], run.training.precision)

    names = [run.training.monitor_set] if run.training.monitor_set else list(data.validation)
    sets = [data.validation[name] for name in names]
    rows = [(dataset, index) for dataset in sets for index in range(len(dataset.durations))]
    stride = int(np.ceil(sum(dataset.durations.sum() for dataset in sets) / _MAX_TUNING_SECONDS))
    frames, references = [], []
    waiter = DataWaiter(
        run.loader.config, Ranks(model.device), results.notes, len(data.train.durations)
    )
    for dataset, index in rows[::stride]:
        _stop_if_signalled()
        if (signal := waiter(attempt(partial(_read, dataset), index))) is None:
            continue
        frames += recogniser.run([signal])
        references.append(data.alphabet.normalise(dataset.text(index)))
    weights, wer, greedy_wer = search_weights(decoder, frames, references, _stop_if_signalled)

    scores = {"wer": wer, "greedy_wer": greedy_wer}
    # It is stored even if it does not help, so that a repeated command does not tune it again.
    results.language_model = {"arpa": arpa * (wer < greedy_wer), "weights": weights, **scores}
    position = asdict(run.state.position)
    record = {"event": "language_model", "step": position["step"], "epoch": position["epoch"]}
    results.history.append(to_line(record | weights | scores))


def _read(dataset: Dataset, index: int, faults: list[Fault]) -> Samples | None:
    try:
        return dataset.signal(index)
    except (AudioError, StoreError) as error:
        faults.append(Fault.of(error, dataset.where(index)))
        return None


def _stop_if_signalled() -> None:
    if number := signals.received():
        raise signals.Preempted(number)
