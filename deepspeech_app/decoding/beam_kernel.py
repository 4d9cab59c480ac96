"""The compiled part of the beam search. beam.py describes the search, and allocates its memory."""

from collections.abc import Callable
from math import exp, inf, log1p
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

from deepspeech_app.compiled import compiled
from deepspeech_app.decoding.arpa import MIN_LOG_PROB, NATS, Ngrams
from deepspeech_app.decoding.hotwords import Hotwords
from deepspeech_app.decoding.language_model import Lexicon
from deepspeech_app.decoding.trie import Indices, Trie

Records = NDArray[Any]

# One compiled version serves every caller, if all pass 64-bit integers and no literals.
_int: Callable[[Any], int] = np.int64  # type: ignore[assignment]
_SPACE = ord(" ")
_MIN_HOT_LOG_PROB = -6 * NATS  # a language model may give a hotword no less

# A sequence of labels. The prefixes form a tree, and the beam points into it.
PREFIX = np.dtype(
    [
        ("settled", "f8"),  # what its complete words and hotwords score
        ("bonus", "f8"),  # the same, plus an estimate for the unfinished ones
        ("parent", "i4"),
        ("label", "i4"),
        ("first_child", "i4"),
        ("sibling", "i4"),
        ("slot", "i4"),  # its place in the beam, or -1
        ("context", "i4"),  # the n-gram that its complete words end with
        ("folded", "i4"),  # where its last word has got to in the lexicon, or -1
        ("exact", "i4"),
        ("phrase", "i4"),  # its node among the hotwords
        ("after_space", "i4"),
    ]
)
# The log-probabilities of a prefix's paths: those that end in a blank, the others, and all.
ENTRY = np.dtype(
    [("blank", "f8"), ("label", "f8"), ("total", "f8"), ("score", "f8"), ("prefix", "i8")]
)
LOOKUP = np.dtype([("key", "i8"), ("log_prob", "f8"), ("context", "i8")])


class Pieces(NamedTuple):
    """The labels' texts. Label n writes the letters from starts[n] up to starts[n + 1]."""

    starts: Indices
    folded: Indices
    exact: Indices  # the unfolded letter, or 0 if its folded form goes on
    max_gain: NDArray[np.float64]  # a bound on what each label adds to a prefix's bonus


class Scorer(NamedTuple):
    """All that scores a prefix, besides the audio."""

    pieces: Pieces
    hotwords: Hotwords
    lexicon: Lexicon
    ngrams: Ngrams
    callback: int  # the address of KenLM's scorer, or 0
    lookups: Records  # recent results of the language model; a power of two of them
    has_lm: bool
    alpha: float
    beta: float
    unknown_penalty: float


class Workspace(NamedTuple):
    """The memory of one search, since compiled code cannot allocate."""

    prefixes: Records  # room for a whole new beam at every frame
    beam: Records
    following: Records  # the next frame's beam
    extensions: Records  # the new prefix of each slot of `following`, and one more to try in
    heap: Indices  # the slots of `following`, with the lowest score first
    candidates: Indices  # this frame's labels, best first
    rank: Indices  # each label's place in `candidates`, or -1
    merged: Indices  # [slots, candidates]: the last frame at which that extension was in the beam


@intrinsic  # type: ignore[untyped-decorator]
def _call_back(typing: Any, address: Any, context: Any, word: Any) -> Any:
    """Call a kenlm._Callback by its address. A ctypes argument would prevent caching."""
    integer = ir.IntType(64)
    real = ir.DoubleType()
    result = numba.types.Tuple([numba.int64, numba.float64])

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(integer, [integer, integer, real.as_pointer()])
        log_prob = numba.core.cgutils.alloca_once_value(builder, real(0))
        function = builder.inttoptr(arguments[0], kind.as_pointer())
        following = builder.call(function, [*arguments[1:], log_prob])
        return target.make_tuple(builder, result, [following, builder.load(log_prob)])

    return result(numba.int64, numba.int64, numba.int64), generate


@compiled
def _log_add(a: float, b: float) -> float:
    high = max(a, b)
    low = min(a, b)
    return high + log1p(exp(low - high)) if low > high - 30 else high


@compiled
def child(trie: Trie, node: int, symbol: int) -> int:
    """A node's child with this symbol, or -1, which in turn has no children."""
    if node < 0:
        return -1
    low = trie.first_child[node]
    end = trie.first_child[node + 1]
    high = end
    while low < high:
        middle = (low + high) >> 1
        if trie.symbol[middle] < symbol:
            low = middle + 1
        else:
            high = middle
    return int(low) if low < end and trie.symbol[low] == symbol else -1


@compiled
def ngram_score(ngrams: Ngrams, context: int, word: int) -> tuple[int, float]:
    """The next context, and the word's log-probability."""
    log_prob = 0.0
    while True:
        gram = child(ngrams.trie, context, word) if context else word + 1
        if gram >= 0:
            break
        log_prob += ngrams.backoff[context]
        context = ngrams.suffix[context]
    following = gram if gram < len(ngrams.backoff) else ngrams.suffix[gram]
    return following, log_prob + ngrams.log_prob[gram]


@compiled
def _next_word(scorer: Scorer, prefix: Any, word: int) -> float:
    """Move the prefix's context on, and return the word's log-probability."""
    key = _int(prefix.context) << 32 | word
    lookup = scorer.lookups[(prefix.context * 40503 + word) & (len(scorer.lookups) - 1)]
    if lookup.key != key:  # the same word ends at frame after frame
        if scorer.callback:
            context, log_prob = _call_back(scorer.callback, prefix.context, word)
        else:
            context, log_prob = ngram_score(scorer.ngrams, _int(prefix.context), word)
        lookup.key = key
        lookup.context = context
        lookup.log_prob = max(log_prob, MIN_LOG_PROB)
    prefix.context = lookup.context
    return lookup.log_prob  # type: ignore[no-any-return]


@compiled
def _word_score(scorer: Scorer, log_prob: float, is_known: bool, is_hot: bool) -> float:
    if is_hot:
        return scorer.alpha * max(log_prob, _MIN_HOT_LOG_PROB) + scorer.beta
    return scorer.alpha * log_prob + scorer.beta - (0 if is_known else scorer.unknown_penalty)


@compiled
def _end_word(scorer: Scorer, prefix: Any) -> None:
    """Score the word, piece or character that a prefix has spelled, and begin the next."""
    lexicon = scorer.lexicon
    word = lexicon.exact_word[prefix.exact] if prefix.exact > 0 else -1
    if word < 0 and prefix.folded > 0:
        word = lexicon.folded_word[prefix.folded]
    log_prob = _next_word(scorer, prefix, max(word, 0))
    is_hot = scorer.hotwords.is_hot[prefix.phrase]
    prefix.settled += _word_score(scorer, log_prob, word >= 0, is_hot)
    prefix.folded = prefix.exact = 0  # the roots


@compiled
def _read_letter(scorer: Scorer, prefix: Any, folded: int, exact: int) -> None:
    """Move a prefix on through the hotwords and the lexicon, and score a word that ends."""
    hotwords = scorer.hotwords
    lexicon = scorer.lexicon
    is_space = folded == _SPACE
    if is_space and prefix.after_space:
        return
    prefix.after_space = is_space
    phrase = _int(prefix.phrase)
    following = child(hotwords.trie, phrase, folded)
    while following < 0 and phrase > 0:  # a failed match goes on from its longest suffix
        phrase = _int(hotwords.fallback[phrase])
        following = child(hotwords.trie, phrase, folded)
    prefix.phrase = max(following, 0)
    prefix.settled += hotwords.reward[prefix.phrase]
    if not scorer.has_lm:
        return
    if not is_space:
        is_in_piece = lexicon.by_piece and prefix.folded != 0
        if is_in_piece and child(lexicon.folded, _int(prefix.folded), folded) < 0:
            _end_word(scorer, prefix)  # it cannot grow any more
        prefix.folded = child(lexicon.folded, _int(prefix.folded), folded)
        if exact:
            prefix.exact = child(lexicon.exact, _int(prefix.exact), exact)
    if prefix.folded and (is_space or (lexicon.by_character and exact != 0)):
        _end_word(scorer, prefix)
    if is_space and exact and lexicon.space >= 0:
        prefix.settled += scorer.alpha * _next_word(scorer, prefix, lexicon.space) + scorer.beta


@compiled
def _extend(scorer: Scorer, prefix: Any, label: int) -> None:
    """Turn a copy of a prefix into its child."""
    pieces = scorer.pieces
    lexicon = scorer.lexicon
    for place in range(pieces.starts[label], pieces.starts[label + 1]):
        _read_letter(scorer, prefix, _int(pieces.folded[place]), _int(pieces.exact[place]))
    prefix.label = label
    prefix.bonus = prefix.settled + scorer.hotwords.credit[prefix.phrase]
    if prefix.folded:
        # Look ahead to the best word that it can become. Otherwise the beam would favour
        # prefixes that put off the end of a word, and with it the language model's cost.
        is_hot = scorer.hotwords.is_hot[prefix.phrase]
        best = _word_score(scorer, lexicon.unknown_unigram, False, is_hot)
        if prefix.folded > 0:
            best = max(best, scorer.alpha * lexicon.best_unigram[prefix.folded] + scorer.beta)
        prefix.bonus += best


@compiled
def _count_up_to(probability: float, row: NDArray[np.float32], labels: Indices) -> int:
    """How many of the first `labels` it takes to reach `probability`, or else all of them."""
    total = 0.0
    for place in range(len(labels)):
        total += exp(row[labels[place]])
        if total >= probability:
            return place + 1
    return len(labels)


@compiled
def _choose_labels(
    row: NDArray[np.float32], margin: float, cutoff_prob: float, work: Workspace
) -> int:
    """Fill `candidates` and `rank`, and return their number."""
    best = -inf
    count = 0
    labels = work.candidates
    for label in range(len(row)):
        best = max(best, row[label])
        work.rank[label] = -1
    for label in range(len(row)):
        if row[label] >= best - margin and (count < len(labels) or row[label] > row[labels[-1]]):
            count = min(count + 1, len(labels))
            place = count - 1
            while place and row[labels[place - 1]] < row[label]:
                labels[place] = labels[place - 1]
                place -= 1
            labels[place] = label
    if cutoff_prob < 1:  # 1 keeps them all, though rounding may bring the sum there sooner
        count = _count_up_to(cutoff_prob, row, labels[:count])
    for place in range(count):
        work.rank[labels[place]] = place
    return count


@compiled
def _admit(work: Workspace, size: int, score: float) -> int:
    """The slot for a new entry of `following`: a free one, or else the worst entry's."""
    heap = work.heap
    entries = work.following
    if size < len(heap):
        slot = size
        place = size
        while place and entries[heap[(place - 1) >> 1]].score > score:
            heap[place] = heap[(place - 1) >> 1]
            place = (place - 1) >> 1
    else:
        slot = heap[0]
        place = 0
        while 2 * place + 1 < size:
            lower = 2 * place + 1
            if lower + 1 < size and entries[heap[lower + 1]].score < entries[heap[lower]].score:
                lower += 1
            if entries[heap[lower]].score >= score:
                break
            heap[place] = heap[lower]
            place = lower
    heap[place] = slot
    entries[slot].score = score
    return slot


@compiled
def _fill(entry: Any, prefix: int, blank: float, label: float, total: float) -> None:
    entry.prefix = prefix
    entry.blank = blank
    entry.label = label
    entry.total = total


@compiled
def _carry_over(
    work: Workspace, size: int, row: NDArray[np.float32], frame: int, blank: int, floor: float
) -> int:
    """Enter the beam's own prefixes in `following`, and return their number."""
    count = _int(0)
    for slot in range(size):
        old = work.beam[slot]
        prefix = work.prefixes[old.prefix]
        after_blank = old.total + row[blank] if work.rank[blank] >= 0 else -inf
        after_label = -inf
        rank = work.rank[prefix.label]
        if old.prefix > 0 and rank >= 0:
            after_label = old.label
            parent = work.prefixes[prefix.parent]
            if parent.slot >= 0:
                source = work.beam[parent.slot]  # a repeat is a new label only after a blank
                entering = source.blank if parent.label == prefix.label else source.total
                after_label = _log_add(after_label, entering)
                work.merged[parent.slot, rank] = frame
            after_label += row[prefix.label]
        total = _log_add(after_blank, after_label)
        if total > -inf and total + prefix.bonus >= floor:
            new = work.following[_admit(work, count, total + prefix.bonus)]
            _fill(new, old.prefix, after_blank, after_label, total)
            count += 1
    return count


@compiled
def _add_extensions(
    scorer: Scorer,
    work: Workspace,
    sizes: tuple[int, int, int],
    row: NDArray[np.float32],
    frame: int,
    blank: int,
    floor: float,
) -> int:
    """Enter the best children of the beam's prefixes in `following`, and return its size.

    `sizes` counts the beam, the candidates and `following` so far.
    """
    size, labels, count = sizes
    width = len(work.heap)
    for rank in range(labels):
        label = work.candidates[rank]
        if label == blank:
            continue
        gain = scorer.pieces.max_gain[label]
        for slot in range(size):
            old = work.beam[slot]
            worst = work.following[work.heap[0]].score if count == width else -inf
            hope = old.score + row[label]
            if hope < floor or work.merged[slot, rank] == frame:
                continue
            prefix = work.prefixes[old.prefix]
            # Most children are ruled out by this bound, before the costly `_extend`.
            if hope + gain + (0 if prefix.folded else max(scorer.beta, 0)) <= worst:
                continue
            total = (old.blank if prefix.label == label else old.total) + row[label]
            work.extensions[width] = prefix
            trial = work.extensions[width]
            _extend(scorer, trial, _int(label))
            if total + trial.bonus > worst:
                trial.parent = old.prefix
                place = _admit(work, count, total + trial.bonus)
                work.extensions[place] = trial
                _fill(work.following[place], _int(-1), -inf, total, total)  # not in the tree yet
                count = min(count + 1, width)
    return count


@compiled
def _replace_beam(work: Workspace, size: int, count: int, used: int) -> int:
    """Make `following` the beam. Returns the number of prefixes in the tree."""
    for slot in range(size):
        work.prefixes[work.beam[slot].prefix].slot = -1
    for slot in range(count):
        entry = work.following[slot]
        new = work.extensions[slot]
        if entry.prefix < 0:
            # A pruned prefix may come back, and must find its children that stayed in the beam.
            parent = work.prefixes[new.parent]
            found = parent.first_child
            while found >= 0 and work.prefixes[found].label != new.label:
                found = work.prefixes[found].sibling
            if found < 0:
                new.first_child = -1
                new.sibling = parent.first_child
                work.prefixes[used] = new
                parent.first_child = used
                found = used
                used += 1
            entry.prefix = found
        work.prefixes[entry.prefix].slot = slot
        work.beam[slot] = entry
    return used


@compiled
def search(
    scorer: Scorer,
    work: Workspace,
    log_probs: NDArray[np.float32],
    blank: int,
    label_margin: float,
    cutoff_prob: float,
    beam_margin: float,
) -> int:
    """Go from a beam that holds the empty prefix to the last beam, and return its size."""
    size = _int(1)
    used = _int(1)  # prefixes in the tree
    for frame in range(len(log_probs)):
        row = log_probs[frame]
        labels = _choose_labels(row, label_margin, cutoff_prob, work)
        if not labels:
            continue  # the frame is not a number
        best = -inf
        for slot in range(size):
            best = max(best, work.beam[slot].score)
        floor = best + row[work.candidates[0]] - beam_margin
        count = _carry_over(work, size, row, frame, blank, floor)
        count = _add_extensions(scorer, work, (size, labels, count), row, frame, blank, floor)
        if count:
            used = _replace_beam(work, size, count, used)
            size = count
    for slot in range(size):
        entry = work.beam[slot]
        prefix = work.prefixes[entry.prefix]
        _read_letter(scorer, prefix, _int(_SPACE), _int(0))  # ends the word, unwritten
        entry.score = entry.total + prefix.settled
        if scorer.has_lm:
            entry.score += scorer.alpha * _next_word(scorer, prefix, scorer.lexicon.end)
    return size
