"""The last stage of a run: an n-gram model of its text, chosen and tuned on the validation set.

Sentences can be read back from such a model. So there are two: the full one, for the run's owner,
and one for the file to share, which has no sequence that was said only once.
"""

import hashlib
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from deepspeech_app.config.decoding import LmConfig, LmWeights
from deepspeech_app.config.text import Tokens
from deepspeech_app.config.train import TrainingConfig
from deepspeech_app.data.dataset import Dataset
from deepspeech_app.data.speech import SpeechDataset
from deepspeech_app.decoding.choosing import (
    Design,
    Score,
    Texts,
    Tuned,
    TuningSet,
    arpa_of,
    designs_for,
    tune_design,
    winner,
)
from deepspeech_app.decoding.decoder import build_decoder
from deepspeech_app.decoding.texts import read_sentences
from deepspeech_app.decoding.units import Unit
from deepspeech_app.errors import UserError, counted
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.tasks import TASKS
from deepspeech_app.terminal import progress_bar
from deepspeech_app.text.alphabet import Alphabet, is_unspaced
from deepspeech_app.training import signals
from deepspeech_app.training.outages import DataWaiter
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.run import Run

log = logging.getLogger(__name__)

_MAX_TUNING_SECONDS = 900
_TUNING_SECONDS_A_MINUTE = 15  # in a run with `training.minutes`
_LEAST_TUNING_SECONDS = 120  # with less, luck chooses
_MAX_OTHER_LETTERS = 50_000_000  # they are all counted in memory
# Times that an n-gram was said. Single words all stay: leaving out the rare ones cost 4 points of
# WER on Mboshi.
_SHARED_FROM = 2


def read_other_text(config: TrainingConfig) -> list[str]:
    """The sentences of `training.lm_text`. They are read first, so that a mistake shows at once."""
    sentences = []
    letters = 0
    for path in config.lm_files if config.build_lm else []:
        before = letters
        for sentence in read_sentences(path):
            sentences.append(sentence)
            letters += len(sentence.strip())
            if letters > _MAX_OTHER_LETTERS:
                raise UserError(
                    f"training.lm_text: {path} takes it over {_MAX_OTHER_LETTERS:,} characters. "
                    "Give a part of it, or build a model with KenLM and give that as lm.lm_path."
                )
        if letters == before:
            raise UserError(f"training.lm_text: {path} holds no words.")
    return sentences


def tuning_seconds(run: Run) -> float:
    """How much of the validation speech the language model is tuned on."""
    limit: float = _MAX_TUNING_SECONDS
    if minutes := run.config.training.minutes:
        limit = min(limit, max(minutes * _TUNING_SECONDS_A_MINUTE, _LEAST_TUNING_SECONDS))
    return min(limit, sum(dataset.durations.sum() for dataset in _tuning_sets(run)))


def add_language_model(run: Run, other: Sequence[str]) -> None:
    """Build and tune the two models, if the run wants them and has none of these texts yet.

    Rank 0 does it alone. On a signal it raises Preempted and changes nothing.
    """
    results = run.state.results
    if not (run.config.training.build_lm and run.ranks.is_main and results.final_model):
        return
    other_digest = hashlib.sha256("\0".join(other).encode()).hexdigest() if other else None
    if results.language_model and results.language_model.get("other_text") == other_digest:
        return
    clips = _tuning_clips(run)
    texts = _texts(run, other)
    designs = designs_for(_units(run.data.alphabet, texts), texts, clips.texts)
    full = _best_of(designs, texts, clips)
    log.info("Tuning the one to share.")
    shared_arpa = arpa_of(full.design, texts, _SHARED_FROM)
    shared = tune_design(full.design, shared_arpa, clips, full.weights)
    greedy = clips.score(clips.greedy)
    more = {"shared": _stored(shared, greedy), "other_text": other_digest}
    results.language_model = _stored(full, greedy) | more

    position = run.state.position
    record = {"event": "language_model", "step": position.step, "epoch": position.epoch}
    scores = {"wer": full.score.wer, "greedy_wer": greedy.wer, "shared_wer": shared.score.wer}
    run.record(record | _plain(full.design) | full.weights._asdict() | scores)


def _best_of(designs: list[Design], texts: Texts, clips: TuningSet) -> Tuned:
    tuned = []
    weights: dict[Unit, LmWeights] = {}  # a mix starts from those of the transcripts' model
    words = counted(sum(len(text.split()) for text in clips.texts), "word")
    with progress_bar(f"Tuning the language model on {words}") as show:
        for design in designs:
            tuned.append(
                tune_design(design, arpa_of(design, texts), clips, weights.get(design.unit))
            )
            weights[design.unit] = tuned[-1].weights
            show(len(tuned) / len(designs))
    for each in tuned:
        log.info("  %s: WER %.2f%%, CER %.2f%%", describe_design(_plain(each.design)), *each.score)
    return winner(tuned)


def describe_design(design: dict[str, Any]) -> str:
    """A stored design in a few words."""
    text = f"{design['order']}-grams of {design['unit']}s"
    if share := design["other_share"]:
        text += f", {share:.0%} from training.lm_text"
    return text


def _plain(design: Design) -> dict[str, Any]:
    return design._asdict() | {"unit": str(design.unit)}


def _stored(tuned: Tuned, greedy: Score) -> dict[str, Any]:
    """A model that raises the WER, which users go by, keeps its scores and loses its text."""
    return {
        "arpa": tuned.arpa if tuned.score < greedy else "",
        "design": _plain(tuned.design),
        "weights": tuned.weights._asdict(),
        "wer": tuned.score.wer,
        "greedy_wer": greedy.wer,
    }


def _units(alphabet: Alphabet, texts: Texts) -> list[Unit]:
    if alphabet.config.tokens not in (Tokens.character, Tokens.bpe):  # its labels are whole words
        return [Unit.word]
    return [Unit.character, Unit.piece] if is_unspaced(texts.own) else list(Unit)


def _texts(run: Run, other: Sequence[str]) -> Texts:
    """Other text counts each sentence once, and none that was validated on.

    A model that had read those would be tuned to trust itself too much, and score too well.
    """
    normalise = run.data.alphabet.normalise
    own = [normalise(text) for text in _transcripts(run.data.train)]
    validated = {
        normalise(text) for each in run.data.validation.values() for text in _transcripts(each)
    }
    sentences: dict[str, None] = {}  # a set that keeps its order
    for sentence in other:
        _stop_if_signalled()
        sentences[normalise(sentence)] = None
    if found := len(validated & sentences.keys()):
        log.info(
            "Left out of training.lm_text: %s of the validation set.", counted(found, "sentence")
        )
    left_out = {"", *own, *validated}
    return Texts(own, [sentence for sentence in sentences if sentence not in left_out])


def _transcripts(dataset: Dataset) -> list[str]:
    """Each clip's text. A row that is listed twice was still said only once."""
    assert isinstance(dataset, SpeechDataset)
    keys = dataset.content_keys().tolist()
    said = dict.fromkeys((key, dataset.clip(index).text) for index, key in enumerate(keys))
    return [text for _, text in said]


def _tuning_sets(run: Run) -> list[Dataset]:
    monitored = run.config.training.monitor_set
    return [run.data.validation[monitored]] if monitored else list(run.data.validation.values())


def _tuning_clips(run: Run) -> TuningSet:
    """The final model's output for an even sample of the validation clips."""
    data = run.data
    results = run.state.results
    assert results.final_model
    model = run.model_with(results.final_model.state_dict).eval()
    greedy = build_decoder(data.alphabet, model.frame_samples / model.spect.sample_rate, LmConfig())
    recogniser = Recogniser(model, greedy, 0, TASKS["speech"], run.config.training.precision)
    sets = _tuning_sets(run)
    rows = [(dataset, index) for dataset in sets for index in range(len(dataset.durations))]
    seconds = sum(dataset.durations.sum() for dataset in sets)
    stride = int(np.ceil(seconds / tuning_seconds(run)))
    waiter = DataWaiter(
        run.config.data, Ranks(model.device), results.notes, len(data.train.durations)
    )
    frames = []
    texts = []
    for dataset, index in rows[::stride]:
        _stop_if_signalled()
        if (signal := waiter.signal(dataset, index)) is not None:
            frames += recogniser.run([signal])
            texts.append(data.alphabet.normalise(dataset.clip(index).text))
    return TuningSet(greedy, frames, texts, _stop_if_signalled)


def _stop_if_signalled() -> None:
    if number := signals.received():
        raise signals.Preempted(number)
