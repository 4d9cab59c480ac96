"""Error analysis over a test set, in bounded memory, and its report as one HTML page."""

import heapq
from collections import Counter
from dataclasses import dataclass, field
from html import escape
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from deepspeech_app.ctc.metrics import ErrorCounts, count_errors

MAX_WORST = 50
_RESAMPLES = 2000
_MAX_CONFUSIONS = 20_000

Column = tuple[str | None, str | None]  # a reference word and a hypothesis word; None is a gap


class Mistake(NamedTuple):
    errors: int
    name: str
    reference: str
    hypothesis: str


def align_words(reference: str, hypothesis: str) -> list[Column]:
    ref, hyp = reference.split(), hypothesis.split()
    spans = Levenshtein.opcodes(ref, hyp).as_list()
    return [column for _, a, b, c, d in spans for column in zip_longest(ref[a:b], hyp[c:d])]


def error_kind(ref: str | None, hyp: str | None) -> str:
    return "substitution" if ref and hyp else "deletion" if ref else "insertion"


@dataclass
class Analysis:
    errors: ErrorCounts = field(default_factory=ErrorCounts)
    kinds: Counter[str] = field(default_factory=Counter)
    confusions: Counter[Column] = field(default_factory=Counter)
    worst: list[Mistake] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._resampled = np.zeros((2, _RESAMPLES))  # errors and words

    def add(self, name: str, reference: str, hypothesis: str) -> None:
        errors = count_errors(reference, hypothesis)
        self.errors += errors
        # The Poisson bootstrap: each resample takes each utterance a random number of times.
        times = self._rng.poisson(1, _RESAMPLES)
        self._resampled += np.outer([errors.word_errors, errors.words], times)
        if not errors.word_errors:
            return
        for ref, hyp in align_words(reference, hypothesis):
            if ref != hyp:
                self.kinds[f"{error_kind(ref, hyp)}s"] += 1
                self.confusions[ref, hyp] += 1
        if len(self.confusions) > _MAX_CONFUSIONS:
            self.confusions = Counter(dict(self.confusions.most_common(_MAX_CONFUSIONS // 2)))
        keep = heapq.heappush if len(self.worst) < MAX_WORST else heapq.heappushpop
        keep(self.worst, Mistake(errors.word_errors, name, reference, hypothesis))

    def scores(self) -> dict[str, Any]:
        rates, (errors, words) = self.errors.rates(), self._resampled
        resampled = 100 * errors[words > 0] / words[words > 0] if words.any() else [rates["wer"]]
        return {
            "wer": rates["wer"],
            "cer": rates["cer"],
            "wer_interval": np.percentile(resampled, [2.5, 97.5]).tolist(),
            **{kind: self.kinds[kind] for kind in ("substitutions", "deletions", "insertions")},
            "words": self.errors.words,
            "utterances": self.errors.utterances,
        }


_CONFUSIONS_SHOWN = 20
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
  color: #222 }
h1 { margin-bottom: 0 } .note { color: #666; overflow-wrap: anywhere; margin: .3rem 0 }
.figures { display: flex; flex-wrap: wrap; gap: .5rem 2.2rem; margin: 1.4rem 0 }
.figures b { display: block; font-size: 1.6rem }
main { display: flex; flex-wrap: wrap; gap: 0 3rem } #worst { flex: 1 1 28rem }
td, th { padding: .15rem 1rem .15rem 0; text-align: left }
article { border-top: 1px solid #ddd; padding: .4rem 0 .7rem }
.words { display: flex; flex-wrap: wrap; gap: .3rem .15rem }
.words > span { padding: .1rem .35rem; border-radius: 4px } .words bdi { display: block }
.substitution { background: #ffe6a8 } .deletion { background: #ffd0d0 }
.insertion { background: #cfe4ff }
"""


def render_report(analysis: Analysis, model: str, manifest: str) -> str:
    scores = analysis.scores()
    low, high = scores["wer_interval"]
    figures = {
        f"WER (95%: {low:.1f} to {high:.1f})": f"{scores['wer']:.2f}%",
        "CER": f"{scores['cer']:.2f}%",
        **{name: scores[name] for name in ("substitutions", "deletions", "insertions", "words")},
        "utterances": scores["utterances"],
    }
    confusions = "".join(
        f"<tr><td>{_word(ref)}<td>{_word(hyp)}<td>{count}"
        for (ref, hyp), count in analysis.confusions.most_common(_CONFUSIONS_SHOWN)
    )
    worst = "".join(map(_utterance, sorted(analysis.worst, reverse=True))) or "<p>No errors.</p>"
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Evaluation of {escape(model)}</title><style>{_STYLE}</style>
<h1>Evaluation</h1><p class="note">{escape(model)} on {escape(manifest)}</p>
<div class="figures">{"".join(f"<div><b>{v}</b>{name}</div>" for name, v in figures.items())}</div>
<main><section id="worst"><h2>Worst utterances</h2>
<p class="note">The reference is shown above the hypothesis:
<span class="substitution">substitution</span> <span class="deletion">deletion</span>
<span class="insertion">insertion</span></p>{worst}</section>
<section><h2>Most common confusions</h2>
<table><tr><th>Reference<th>Hypothesis<th>Count{confusions}</table></section></main></html>
"""


def _utterance(mistake: Mistake) -> str:
    columns = "".join(map(_column, align_words(mistake.reference, mistake.hypothesis)))
    heading = f"{mistake.errors} wrong of {len(mistake.reference.split())}: {escape(mistake.name)}"
    return f'<article><p class="note">{heading}</p><div class="words">{columns}</div></article>'


def _column(column: Column) -> str:
    ref, hyp = column
    kind = "" if ref == hyp else error_kind(ref, hyp)
    return f'<span class="{kind}">{_word(ref)}{_word(hyp)}</span>'


def _word(word: str | None) -> str:
    return f"<bdi>{escape(word) if word else '&mdash;'}</bdi>"
