"""Each form of an export. It is written to a folder of drafts, and checked there."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from deepspeech_app.audio.samples import Samples
from deepspeech_app.checkpoint.contents import describe_model
from deepspeech_app.checkpoint.format import write_checkpoint
from deepspeech_app.checkpoint.frozen import FrozenWeights
from deepspeech_app.checkpoint.sharing import without_paths
from deepspeech_app.config.inference import ExportConfig, ExportFormat
from deepspeech_app.errors import UserError
from deepspeech_app.export import sherpa, to_transformers
from deepspeech_app.export.graph import export, largest_difference
from deepspeech_app.export.measuring import Transcribe, refuse_other_text, speech_to_check
from deepspeech_app.export.onnx_files import onnx_size, weights_file
from deepspeech_app.export.onnx_model import OnnxModel
from deepspeech_app.export.quantisation import quantise
from deepspeech_app.export.source import Source
from deepspeech_app.inference.recogniser import Recogniser, load_recogniser

log = logging.getLogger(__name__)

ARPA = "lm.arpa"
WITH_LM = "with its language model"
_CARD = "README.md"
_OF_TRANSFORMERS = (
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer_config.json",
    "vocab.json",
    "added_tokens.json",
)


@dataclass(frozen=True)
class Files:
    """The names of all that an export may write, and the folder that they go to."""

    folder: Path
    model: str
    card: str
    arpa: str | None
    others: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """The model's own file comes last."""
        return [*self.others, *filter(None, [self.arpa]), self.card, self.model]


def files_of(config: ExportConfig) -> Files:
    """A single file has its companions beside it, under its own name."""
    output = Path(config.output).expanduser()
    name = output.name
    match config.format:
        case ExportFormat.onnx:
            weights = weights_file(output).name
            return Files(output.parent, name, f"{name}.md", f"{name}.arpa", (weights,))
        case ExportFormat.checkpoint:
            return Files(output.parent, name, f"{name}.md", None)
        case ExportFormat.sherpa:
            others = weights_file(Path(sherpa.MODEL)).name, sherpa.TOKENS, sherpa.GRAPH
            return Files(output, sherpa.MODEL, _CARD, ARPA, others)
    return Files(output, to_transformers.WEIGHTS, _CARD, ARPA, _OF_TRANSFORMERS)


@dataclass(frozen=True)
class Draft:
    """An export that has passed its checks."""

    summary: str
    # Ways to run it, by name. Each is opened only if there is something to measure.
    forms: dict[str, Callable[[], Transcribe]] = field(default_factory=dict)


def write_draft(source: Source, config: ExportConfig, path: Path) -> Draft:
    """Write the model to `path`, and what it needs beside it."""
    writers = {
        ExportFormat.onnx: _onnx,
        ExportFormat.sherpa: _sherpa,
        ExportFormat.transformers: _transformers,
        ExportFormat.checkpoint: _checkpoint,
    }
    return writers[config.format](source, config, path)


def _onnx(source: Source, config: ExportConfig, path: Path) -> Draft:
    recogniser = source.recogniser
    exact = _place_of_fp32(config, path)
    difference = export(recogniser, exact, config.streaming)

    def opened(file: Path) -> Transcribe:
        model = OnnxModel(file)
        return lambda signal: recogniser.decoder.greedy().decode(model.run([signal])[0]).text

    forms: dict[str, Callable[[], Transcribe]] = {"fp32": partial(opened, exact)}
    if not config.int8:
        return Draft(f"within {difference:.1e} of PyTorch", forms)
    summary = _make_smaller(exact, path)
    if not math.isfinite(largest_difference(recogniser, OnnxModel(path))):
        raise UserError("The int8 model gives no usable output, and was not written.")
    return Draft(summary, forms | {"int8": partial(opened, path)})


def _place_of_fp32(config: ExportConfig, path: Path) -> Path:
    """A graph names the file of its weights, so a step on the way to int8 has the same name."""
    return path.parent / "fp32" / path.name if config.int8 else path


def _make_smaller(exact: Path, path: Path) -> str:
    quantise(exact, path)
    return f"{onnx_size(exact) / onnx_size(path):.1f} times smaller than in fp32"


def _sherpa(source: Source, config: ExportConfig, path: Path) -> Draft:
    recogniser = source.recogniser
    alphabet = recogniser.decoder.alphabet
    sherpa.refuse_other_rates(recogniser)
    models = {"fp32": _place_of_fp32(config, path)}
    summary = f"within {sherpa.export_for_sherpa(recogniser, models['fp32']):.1e} of PyTorch"
    if config.int8:
        models["int8"] = path
        summary = _make_smaller(models["fp32"], path)
    tokens = path.with_name(sherpa.TOKENS)
    tokens.write_text(sherpa.tokens_text(alphabet), "utf-8", newline="\n")
    graph = path.with_name(sherpa.GRAPH)
    has_graph = _write_graph(source, graph)

    if not sherpa.is_installed():
        log.info("To check the export in sherpa-onnx itself, install sherpa-onnx and repeat this.")
        return Draft(
            summary, {k: partial(sherpa.Imitation, v, alphabet) for k, v in models.items()}
        )
    forms: dict[str, Callable[[], Transcribe]] = {
        name: partial(sherpa.Sherpa, model, tokens) for name, model in models.items()
    }
    speech = speech_to_check(sherpa.RATE)
    expected = sherpa.Imitation(path, alphabet)(speech)
    refuse_other_text("sherpa-onnx", sherpa.Sherpa(path, tokens)(speech), expected)
    if has_graph:
        name = f"{'int8' if config.int8 else 'fp32'} {WITH_LM}"
        forms[name] = partial(sherpa.Sherpa, path, tokens, graph)
        forms[name]()(speech)  # which fails if it cannot read the graph
    return Draft(f"{summary}, checked in sherpa-onnx", forms)


def _write_graph(source: Source, path: Path) -> bool:
    """Write the language model's decoding graph, if it has one."""
    # Imported here because it needs numba.
    from deepspeech_app.export.decoding_graph import build_graph, why_no_graph

    decoder = source.recogniser.decoder
    if not decoder.lm:
        return False
    if reason := why_no_graph(decoder.lm, decoder.alphabet):
        log.warning("sherpa-onnx gets no %s, and so decodes greedily: %s.", sherpa.GRAPH, reason)
        return False
    columns = sherpa.columns_of(decoder.alphabet)
    # A frame that is given twice counts twice against the language model.
    repeats = source.recogniser.model.frame_samples / sherpa.FRAME_SAMPLES
    build_graph(decoder.lm, decoder.alphabet, source.weights, columns, max(1, repeats)).write(path)
    return True


def _transformers(source: Source, config: ExportConfig, path: Path) -> Draft:
    recogniser = source.recogniser
    model = to_transformers.require_ctc_class(recogniser.model)
    to_transformers.write_transformers(model, recogniser.decoder.alphabet, path.parent)
    opened = partial(to_transformers.Pipeline, path.parent)
    speech = speech_to_check(recogniser.sample_rate)
    refuse_other_text("transformers", opened()(speech), _greedy_text(recogniser, speech))
    return Draft("checked in transformers' pipeline", {"fp32": opened})


def _checkpoint(source: Source, config: ExportConfig, path: Path) -> Draft:
    recogniser = source.recogniser
    model = recogniser.model
    task = source.contents["task"]
    contents = describe_model(model, recogniser.decoder.alphabet, task, recogniser.clip_seconds)
    contents |= {"state_dict": model.changing_state(), "language_model": None}
    contents["position"] = source.contents.get("position") or {"step": 0, "epoch": 0, "index": 0}
    if source.arpa:
        lm = {"arpa": source.arpa, "weights": source.weights._asdict(), "wer": source.lm_wer}
        contents["language_model"] = lm | {"is_full": source.is_full}
    with path.open("w+b") as file:
        frozen = FrozenWeights.of(model.constant_state())
        write_checkpoint(frozen.included_in(without_paths(contents)), file)

    written = load_recogniser(str(path), "cpu")
    speech = speech_to_check(recogniser.sample_rate)
    refuse_other_text(
        "the file", written.transcribe(speech).text, recogniser.transcribe(speech).text
    )
    forms: dict[str, Callable[[], Transcribe]] = {"fp32": lambda: partial(_greedy_text, written)}
    if source.arpa:
        forms[f"fp32 {WITH_LM}"] = lambda: lambda signal: written.transcribe(signal).text
    return Draft("checked by loading it", forms)


def _greedy_text(recogniser: Recogniser, signal: Samples) -> str:
    return recogniser.decoder.greedy().decode(recogniser.run([signal])[0]).text
