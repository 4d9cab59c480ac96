"""Beam search beside its peers, hotwords, and loading a large language model.

Usage: python -m benchmarks.search speed MODEL LM VAL_OUTPUT TEST_OUTPUT [--every N]
       python -m benchmarks.search hotwords MODEL TRAIN_MANIFEST OUTPUT [--weights W ...]
       python -m benchmarks.search loading

The outputs are those of `evaluate save_output=FILE`.
"""

import argparse
import itertools
import math
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import in_new_process, peak_gigabytes, timed
from deepspeech_app import load
from deepspeech_app.config.decoding import DecoderType
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.ctc.metrics import score_text
from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.decoding.choosing import TuningSet, search_weights
from deepspeech_app.decoding.decoder import Decoder
from deepspeech_app.decoding.language_model import load_language_model
from deepspeech_app.evaluation.analysis import align
from tests.support.reference_search import KenLmWords, ReferenceSearch

Search = Callable[[list[LogProbs]], list[str]]

PRESENT, ABSENT, MIN_LETTERS = 100, 900, 5
LISTS = 3  # since 100 words are a small sample


def saved(path: str, every: int = 1) -> tuple[list[LogProbs], list[str]]:
    import torch

    batches = torch.load(path, weights_only=True)[::every]
    return [batch[0][0].log().numpy() for batch in batches], [batch[2][0] for batch in batches]


def ours(decoder: Decoder, **settings: Any) -> Search:
    """With the times of the words, which the peers are not asked for."""
    decoder = replace(decoder, config=replace(decoder.config, **settings))
    return lambda frames: [each.text for each in decoder.decode_all(frames)]


def in_python(decoder: Decoder, lm: KenLmWords) -> Search:
    alphabet = decoder.alphabet
    search = ReferenceSearch(alphabet.pieces, alphabet.blank, decoder.config, lm)
    return lambda frames: [alphabet.decode(search(each)[0][0]) for each in frames]


def flashlight(decoder: Decoder, lm: KenLmWords, alpha: float, beta: float) -> Search:
    """Its lexicon decoder, which tries the 10 likeliest labels of a frame."""
    from flashlight.lib.text import decoder as peer

    alphabet, space = decoder.alphabet, decoder.alphabet.word_separator
    trie, start = peer.Trie(len(alphabet), space), lm.model.start(True)
    for number, word in enumerate(lm.words):
        if not word.startswith("<"):
            spelling = alphabet.encode(f"{alphabet.normalise(word)} ")
            trie.insert(spelling, number, lm.model.score(start, number)[1])
    trie.smear(peer.SmearingMode.MAX)
    weights = alpha * math.log(10), beta, -math.inf, 0.0
    options = peer.LexiconDecoderOptions(
        decoder.config.beam_width, 10, 20.0, *weights, True, peer.CriterionType.CTC
    )
    search = peer.LexiconDecoder(options, trie, lm.model, space, alphabet.blank, 0, [], False)
    ending = np.full((1, len(alphabet)), -30, np.float32)
    ending[0, space] = 0  # it ends a word only at a space

    def decode(frames: LogProbs) -> str:
        frames = np.concatenate([frames, ending])
        best = max(search.decode(frames.ctypes.data, *frames.shape), key=lambda each: each.score)
        return alphabet.normalise(" ".join(lm.words[word] for word in best.words if word >= 0))

    return lambda frames: list(map(decode, frames))


def wer(search: Search, frames: list[LogProbs], texts: list[str]) -> float:
    return score_text(zip(texts, search(frames), strict=True))["wer"]


def speed(options: argparse.Namespace) -> None:
    model, path, val_output, test_output = options.paths
    decoder, lm, val = load(model, lm_path=path).decoder, KenLmWords(path), saved(val_output)
    weights = search_weights(decoder, TuningSet(decoder.greedy(), *val))[0]._asdict()
    decoder = replace(decoder, config=replace(decoder.config, **weights))
    grid = itertools.product((0.35, 0.5, 0.7), (-1.0, 1.0, 3.0))
    pair = min(grid, key=lambda pair: wer(flashlight(decoder, lm, *pair), *val))
    print(f"Tuned on the validation set: ours {weights}, flashlight {pair}")
    searches = {
        "Greedy": ours(decoder.greedy()),
        "Ours, one thread": ours(decoder, lm_workers=1),
        "Ours, two threads": ours(decoder, lm_workers=2),
        "flashlight": flashlight(decoder, lm, *pair),
        "Plain Python": in_python(decoder, lm),
    }
    frames, texts = saved(test_output, options.every)
    seconds = sum(map(len, frames)) * decoder.frame_seconds
    print(f"{len(frames)} clips, {seconds / 60:.0f} min")
    for name, search in searches.items():
        start, rate = time.perf_counter(), wer(search, frames, texts)
        multiple = seconds / (time.perf_counter() - start)
        print(f"{name}: {multiple:.0f} times real time, WER {rate:.2f}%", flush=True)


def hotwords(options: argparse.Namespace) -> None:
    """A rare word occurs once at most in the training text."""
    model, manifest, output = options.paths
    own, (frames, texts) = load(model).decoder, saved(output, options.every)
    counts = Counter(w for row in read_manifest(manifest) for w in own.alphabet.words(row.text))
    spoken, rng = {word for text in texts for word in text.split()}, np.random.default_rng(0)

    def rare(words: set[str], count: int) -> list[str]:
        found = [w for w in sorted(words) if counts[w] < 2 and len(w) >= MIN_LETTERS]
        return rng.choice(found, count, replace=False).tolist()

    lists = [{*rare(spoken, PRESENT), *rare(set(counts) - spoken, ABSENT)} for _ in range(LISTS)]
    totals = Counter(word in listed for listed in lists for word in " ".join(texts).split())
    beam = replace(own.greedy(), config=replace(own.greedy().config, decoder_type=DecoderType.beam))
    for (name, decoder), weight in itertools.product(
        {"With the language model": own, "Without": beam}.items(),
        [None, *(options.weights or [own.config.hotword_weight])],
    ):
        counted, plain = [], ours(decoder)(frames) if weight is None else None
        decoder = replace(decoder, config=replace(decoder.config, hotword_weight=weight or 0))
        for listed in lists:
            found = plain or ours(decoder.with_hotwords(sorted(listed)))(frames)
            pairs = zip(texts, found, strict=True)
            columns = (column for ref, hyp in pairs for column in align(ref.split(), hyp.split()))
            counted.append(Counter((ref or hyp) in listed for ref, hyp in columns if ref != hyp))
        others = sum(errors[False] for errors in counted) / totals[False]
        print(
            f"{name}, weight {weight}: {[errors[True] for errors in counted]} errors on "
            f"{totals[True]} listed words in all; WER {others:.2%} on the others",
            flush=True,
        )


def write_random_model(path: Path, words: int = 200_000, bigrams: int = 2_350_000) -> None:
    rng = np.random.default_rng(0)
    letters = rng.integers(97, 123, (words, 9), np.uint8)
    names = sorted({bytes(row[: 4 + number % 6]).decode() for number, row in enumerate(letters)})
    grams = [np.arange(len(names))[:, None]]
    for count in (bigrams, 3 * bigrams // 2):
        contexts = grams[-1][rng.integers(len(grams[-1]), size=count)]
        grams.append(np.unique(np.c_[contexts, rng.integers(len(names), size=count)], axis=0))
    with path.open("w") as file:
        print("\\data\\", file=file)
        file.writelines(f"ngram {order}={len(rows)}\n" for order, rows in enumerate(grams, 1))
        for order, rows in enumerate(grams, 1):
            print(f"\n\\{order}-grams:", file=file)
            backoff = "\t-0.301030" * (order < 3)
            for row, score in zip(rows.tolist(), rng.uniform(-6, 0, len(rows)), strict=True):
                file.write(f"{score:.6f}\t{' '.join(names[word] for word in row)}{backoff}\n")
        print("\n\\end\\", file=file)


def load_once(path: str) -> str:
    before = peak_gigabytes()
    seconds = timed(lambda: load_language_model(path))
    return f"{seconds:.1f} s, and {1000 * (peak_gigabytes() - before):.0f} MB more at the peak"


def loading(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        write_random_model(path := Path(folder, "random.arpa"))
        print(f"{path.stat().st_size / 1e6:.0f} MB of random 3-grams")
        for name in ("First", "Second"):
            print(f"{name} load: {in_new_process(load_once, str(path))}")


def main() -> None:
    parts = {part.__name__: part for part in (speed, hotwords, loading)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--every", type=int, default=1, help="Use only every Nth clip.")
    parser.add_argument("--weights", type=float, nargs="+")
    options = parser.parse_args()
    parts[options.part](options)


if __name__ == "__main__":
    main()
