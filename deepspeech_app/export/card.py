"""The model card. It is made of figures and fixed words, so it holds no transcript and no path."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from string import Template

from deepspeech_app.checkpoint.sharing import public_name
from deepspeech_app.clip import Clip
from deepspeech_app.config.inference import ExportConfig, ExportFormat
from deepspeech_app.data.heard import Heard, has_known_voice
from deepspeech_app.data.spans import spans_of
from deepspeech_app.errors import UserError, counted
from deepspeech_app.export import sherpa
from deepspeech_app.export.formats import WITH_LM, Files
from deepspeech_app.export.measuring import Scores
from deepspeech_app.export.source import Source, as_keys
from deepspeech_app.models.pretrained.network import Pretrained
from deepspeech_app.version import __version__

_SNIPPETS = Path(__file__).with_name("snippets")
_LICENCES = {  # by the start of a name on the hub
    "facebook/w2v-bert-2.0": "MIT",
    "openai/whisper-large-v3-turbo": "MIT",
    "openai/whisper-": "Apache 2.0",
    "facebook/wav2vec2-base": "Apache 2.0",
    "facebook/wav2vec2-xls-r-": "Apache 2.0",
    "facebook/mms-": "CC BY-NC 4.0, which forbids commercial use",
}
_UNKNOWN = "Not recorded"
_OF_A_FULL_LM = "The language model's text, such as transcripts, can be read back from it"
_OF_A_SHARED_LM = "The language model may list every word of its text, and phrases that recur there"

Row = tuple[str, ...]


def card_text(
    source: Source, config: ExportConfig, files: Files, drafts: Path, measured: Mapping[str, Scores]
) -> str:
    """The card of the export in the folder `drafts`, as Markdown."""
    language = _language(source, config)
    title = "A speech recogniser" if source.recogniser.task.is_speech else "A basecaller"
    has_graph = (drafts / sherpa.GRAPH).exists()
    facts = [("Language", language or _UNKNOWN), *_facts(source, config, files, has_graph)]
    parts = [f"# {title} for {language}" if language else f"# {title}", _table(("", ""), facts)]
    if scores := [*_validation_scores(source), *_test_scores(measured)]:
        parts += ["## Errors", _table(("Speech", "Decoding", "WER", "CER"), scores)]
        if not any("new voice" in row[0] for row in scores):
            parts.append("No score here is known to be for new voices. Expect more errors on them.")
    code = _code(config, files, has_graph)
    parts += ["## Run it", f"```python\n{code}```"]
    return "\n\n".join(parts) + "\n"


def _language(source: Source, config: ExportConfig) -> str:
    recogniser = source.recogniser
    stored = recogniser.model.architecture.get("language")
    return _as_text(config.language or recogniser.decoder.alphabet.config.language or stored or "")


def _as_text(text: str) -> str:
    """Escape what Markdown would take for a link, a tag or the end of a cell."""
    return re.sub(r"[\\`*_\[\]<>|&#~]", r"\\\g<0>", " ".join(text.split()))


def _facts(source: Source, config: ExportConfig, files: Files, has_graph: bool) -> Iterator[Row]:
    recogniser = source.recogniser
    yield "Trained on", _describe_training(recogniser.heard)
    yield "Audio", f"Mono, {recogniser.sample_rate} Hz, in clips of up to 30 s"
    model = recogniser.model
    size = sum(weight.numel() for weight in model.parameters()) / 1e6
    yield "Network", f"{size:.1f} million weights, in {'int8' if config.int8 else 'fp32'}, with CTC"
    if isinstance(model, Pretrained):
        name = public_name(model.config.encoder)
        known = [licence for start, licence in _LICENCES.items() if name.startswith(start)]
        yield "Encoder", _as_text(name)
        yield "The encoder's licence", known[0] if known else "See the encoder's own card"
    else:
        yield "Encoder", "None: it is a DeepSpeech2 network"
    if source.arpa:
        yield "Language model", _describe_language_model(source, files, has_graph)
        yield "Privacy", _OF_A_FULL_LM if source.is_full else _OF_A_SHARED_LM
    yield "Made with", f"deepspeech-app {__version__}"


def _describe_language_model(source: Source, files: Files, has_graph: bool) -> str:
    if not files.arpa:
        return "Inside the file"
    weights = f"deepspeech-app weighs it with `{as_keys(source.weights)}`"
    if has_graph:
        return f"{sherpa.GRAPH}. {files.arpa} is a copy for other decoders; {weights}."
    return f"{_as_text(files.arpa)}, which the code below does not use; {weights}."


def _describe_training(heard: Heard | None) -> str:
    if not heard:
        return _UNKNOWN
    trained = heard.trained
    length = _length(trained.seconds.sum() / 60)
    speakers = len(trained.voices())
    return f"{length}, by {counted(speakers, 'speaker') if speakers else 'unnamed speakers'}"


def _length(minutes: float) -> str:
    return f"{minutes / 60:.1f} hours" if minutes >= 60 else f"{minutes:.1f} minutes"


def _validation_scores(source: Source) -> Iterator[Row]:
    """Those that the run stored. They are a little too good, since those clips chose the model."""
    metrics = source.contents.get("metrics", {})
    if "wer" in metrics and not source.data_settings.get("validate_on_train"):
        speech = _describe_validation(source)
        yield speech, "Greedy, before the export", *_rates(metrics)
    if source.lm_wer is not None:
        speech = "The clips that tuned the language model, so it is optimistic"
        yield speech, f"deepspeech-app, {WITH_LM}", f"{source.lm_wer:.1f}%", ""


def _describe_validation(source: Source) -> str:
    heard = source.recogniser.heard
    clips: list[Clip] = []
    with suppress(UserError):  # their audio may be gone
        manifests = source.validation_manifests
        clips = [clip for each in manifests for clip in source.recogniser.test_clips(each)]
    if not (heard and clips):
        return "The clips that chose the model"
    held_out = spans_of(clips)
    is_known = has_known_voice(held_out, heard.trained)
    if not (held_out.voices() and heard.trained.voices()):
        voices = "unnamed voices"
    elif is_known.any():
        voices = "known voices" if is_known.all() else "known and other voices"
    else:
        voices = "new voices"
    return f"{_length(held_out.seconds.sum() / 60)} of {voices}, which chose the model"


def _test_scores(measured: Mapping[str, Scores]) -> Iterator[Row]:
    for name, scores in measured.items():
        if "wer" not in scores:
            continue
        speech = f"{_length(scores['minutes'])} of test clips"
        if scores.get("trained_rows"):
            speech += f", of which {scores['trained_rows']} were trained on"
        decoding = name if WITH_LM in name else f"{name}, greedy"
        parts = {
            counted(part["speakers"], f"{kind} voice"): part
            for kind in ("known", "new")
            if (part := scores.get(f"{kind}_voices"))
        }
        if [part["utterances"] for part in parts.values()] == [scores["utterances"]]:
            yield f"{speech}, by {next(iter(parts))}", decoding, *_rates(scores)
            continue
        yield speech, decoding, *_rates(scores)
        for voices, part in parts.items():
            yield f"Of those clips, the {voices}", decoding, *_rates(part)


def _rates(scores: Scores) -> Row:
    return f"{scores['wer']:.1f}%", f"{scores['cer']:.1f}%"


def _table(header: Row, rows: list[Row]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _code(config: ExportConfig, files: Files, has_graph: bool) -> str:
    name = "streaming" if config.streaming else config.format.name
    if config.format is ExportFormat.sherpa and has_graph:
        name = "sherpa_with_graph"
    template = Template((_SNIPPETS / f"{name}.txt").read_text())
    return template.substitute(model=repr(files.model))
