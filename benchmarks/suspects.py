"""Plant one wrong, missing or extra word in 5% of a manifest's rows, and see how they are ranked.

Usage: python -m benchmarks.suspects MODEL MANIFEST [ROUNDS]

The model should not have been trained on the rows. A planted word comes from another row. Each
round plants anew, and the figures are for all rounds together.
"""

import sys
from collections import defaultdict

import numpy as np

from deepspeech_app.config.decoding import DecoderType, LmConfig
from deepspeech_app.config.inference import LoadConfig
from deepspeech_app.evaluation.confidence import text_confidence
from deepspeech_app.evaluation.suspicion import fit_text
from deepspeech_app.inference.batching import recognise_test_set
from deepspeech_app.inference.recogniser import open_recogniser

KINDS = ("wrong", "missing", "extra")


def plant(text: str, kind: str, vocabulary: list[str], rng: np.random.Generator) -> str:
    words = text.split()
    place = rng.integers(len(words) + (kind == "extra"))
    while (other := rng.choice(vocabulary)) in words[place : place + 1]:
        pass
    words[place : place + (kind != "extra")] = [] if kind == "missing" else [other]
    return " ".join(words)


def trial(score, frames, texts: list[str], rounds: int) -> dict[str, float]:
    """The share of each kind that `score(frames, text)` puts in the top tenth."""
    rng = np.random.default_rng(0)
    vocabulary = [word for text in texts for word in text.split()]
    clean = np.array([score(*pair) for pair in zip(frames, texts, strict=True)])
    found = defaultdict(list)
    for _ in range(rounds):
        scores = clean.copy()
        rows = rng.choice(len(texts), max(1, round(0.05 * len(texts))), replace=False)
        kinds = rng.choice(KINDS, len(rows))
        for row, kind in zip(rows, kinds, strict=True):
            scores[row] = score(frames[row], plant(texts[row], kind, vocabulary, rng))
        top = np.argsort(-scores, kind="stable")[: round(0.1 * len(texts))]
        for row, kind in zip(rows, kinds, strict=True):
            found[str(kind)].append(row in top)
            found["all"].append(row in top)
    ranks = [np.argsort(np.argsort(each)) for each in (clean, list(map(len, frames)))]
    shares = {kind: np.mean(found[kind]) for kind in ("all", *KINDS)}
    return shares | {"rank correlation with length": np.corrcoef(*ranks)[0, 1]}


def main() -> None:
    model, manifest, *rounds = sys.argv[1:]
    recogniser = open_recogniser(LoadConfig(model), LmConfig(DecoderType.greedy))
    alphabet = recogniser.decoder.alphabet
    clips = recogniser.test_clips(manifest)
    frames = [each for _, _, each in recognise_test_set(recogniser, clips, 20, 1, keep=True)]
    texts = [alphabet.normalise(clip.text) for clip in clips]
    scores = {
        "suspicion": lambda each, text: fit_text(each, text, alphabet).suspicion,
        "confidence": lambda each, text: (
            -text_confidence(each, alphabet.encode(text), alphabet.blank)
        ),
    }
    for name, score in scores.items():
        figures = trial(score, frames, texts, int(rounds[0]) if rounds else 20)
        print(f"{name}: {', '.join(f'{key} {value:.2f}' for key, value in figures.items())}")


if __name__ == "__main__":
    main()
