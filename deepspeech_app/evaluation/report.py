"""Writing an evaluation as one HTML file: report.html, then its data, then its audio."""

import base64
import json
import logging
import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

from deepspeech_app.audio.samples import Samples
from deepspeech_app.clip import Clip
from deepspeech_app.ctc.metrics import ErrorCounts
from deepspeech_app.evaluation.analysis import Column
from deepspeech_app.evaluation.clips import MAX_AUDIO_MINUTES, choose_clips, encode_clip
from deepspeech_app.evaluation.comparison import Comparison, compare, readable, split_at_differences
from deepspeech_app.evaluation.pages import standalone
from deepspeech_app.evaluation.rows import ScoredClip, most_suspect_first
from deepspeech_app.terminal import progress_bar

log = logging.getLogger(__name__)

_BAND_EDGES = (2, 5, 10, 20)
_BAND_NAMES = ("Under 2 s", "2 to 5 s", "5 to 10 s", "10 to 20 s", "20 s or more")

Json = dict[str, Any]


def write_report(
    file: IO[bytes],
    title: str,
    scores: Json,
    rows: Iterable[ScoredClip],
    read: Callable[[Clip], Samples],
    sample_rate: int,
) -> None:
    """Write the report. `read` gives a clip's samples, at `sample_rate`."""
    ranked = most_suspect_first(rows)
    clips = choose_clips([row.clip for row in ranked])
    warning = None
    if len(clips) < len(ranked):
        warning = (
            f"The report has no audio for {len(ranked) - len(clips):,} of {len(ranked):,} "
            f"utterances. It holds at most {MAX_AUDIO_MINUTES} minutes, the most suspect first."
        )
        log.warning("%s", warning)
    with progress_bar("Writing the report") as show:
        file.write(standalone(Path(__file__).with_name("report.html")).encode())
        data = {"title": title, "scores": scores, "warning": warning, **_tables(ranked, clips)}
        file.write(b'<script type="application/json" id="data">%b</script>\n' % _json(data))
        for done, index in enumerate(sorted(clips), 1):
            mp3 = base64.b64encode(encode_clip(read(ranked[index].clip), sample_rate))
            file.write(b'<script type="text/plain" id="clip%d">%b</script>\n' % (index, mp3))
            show(done / len(clips))


def _json(data: Json) -> bytes:
    """Without a `<`, no text can end the script element. Lone surrogates become JSON escapes."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return text.replace("<", "\\u003c").encode(errors="backslashreplace")


def _tables(rows: list[ScoredClip], clips: set[int]) -> Json:
    """Each group and each confusion lists the indices of its utterances, for filtering."""
    names = [row.clip.name for row in rows]
    prefix = os.path.commonprefix(names)  # noqa: RUF071, because commonpath would mangle URLs
    folder = prefix[: prefix.rfind("/") + 1]
    utterances = []
    speakers: defaultdict[str, list[int]] = defaultdict(list)
    bands: defaultdict[int, list[int]] = defaultdict(list)
    words: defaultdict[Column, list[int]] = defaultdict(list)
    letters: defaultdict[Column, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        comparison = compare(row.reference, row.hypothesis)
        utterances.append(_utterance(row, comparison, folder) | {"hasAudio": index in clips})
        speakers[row.clip.speaker or ""].append(index)
        bands[bisect_right(_BAND_EDGES, row.clip.seconds)].append(index)
        for confusions, columns in ((words, comparison.words), (letters, comparison.letters)):
            for ref, hyp in columns:
                if ref != hyp:
                    confusions[ref, hyp].append(index)
    by_speaker = [_group(name or "(no speaker)", each, rows) for name, each in speakers.items()]
    return {
        "folder": folder,
        "utterances": utterances,
        "speakers": sorted(by_speaker, key=lambda group: -group["wer"]) if any(speakers) else [],
        "lengths": [_group(_BAND_NAMES[band], bands[band], rows) for band in sorted(bands)],
        "words": _confusions(words),
        "letters": _confusions(letters),
    }


def _utterance(row: ScoredClip, comparison: Comparison, folder: str) -> Json:
    clip = row.clip
    return {
        "name": clip.name.removeprefix(folder),
        "line": clip.line,
        "offset": clip.offset,
        "seconds": clip.seconds,
        "channel": clip.channel,
        "speaker": clip.speaker,
        "text": clip.text,
        "reference": row.reference,
        "hypothesis": row.hypothesis,
        "confidence": round(row.confidence, 4),
        "doubtful": " ".join(row.doubtful),
        "byCharacter": comparison.by_character,
        "columns": [
            readable(ref) if ref == hyp else [*split_at_differences(ref, hyp), ref]
            for ref, hyp in comparison.words
        ],
        "spaces": _spaces(row.reference, comparison) if comparison.by_character else None,
        **_errors(row.errors),
    }


def _spaces(reference: str, comparison: Comparison) -> list[int]:
    """The columns that come after a space of the reference's, where it has no column itself."""
    text = " ".join(reference.split())
    indices = []
    at = 0
    for index, (ref, _) in enumerate(comparison.words):
        if not text.startswith(ref, at):
            indices.append(index)
            at += 1
        at += len(ref)
    return indices


def _group(name: str, indices: list[int], rows: list[ScoredClip]) -> Json:
    errors = sum((rows[index].errors for index in indices), ErrorCounts())
    return {"name": name, "rows": indices, **_errors(errors)}


def _errors(errors: ErrorCounts) -> Json:
    rates = {name: round(errors.rates()[name], 4) for name in ("wer", "cer")}
    return {"errors": errors.word_errors, "words": errors.words, **rates}


def _confusions(occurrences: dict[Column, list[int]]) -> list[Json]:
    """The confusions, the most common first. An utterance is listed for each occurrence."""
    ordered = sorted(occurrences.items(), key=lambda item: -len(item[1]))
    return [{"pair": [*map(readable, pair)], "rows": indices} for pair, indices in ordered]
