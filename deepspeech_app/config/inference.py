"""Settings of the commands that open a trained model."""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import PurePath
from typing import Any, ClassVar

from deepspeech_app.clip import is_annotation_file
from deepspeech_app.config.commands import LONG_ROW_SECONDS, WritesFiles, as_strings
from deepspeech_app.config.decoding import DecoderType, LmConfig, LmWeights, refuse_if_changed
from deepspeech_app.config.fields import REQUIRED, Section, setting
from deepspeech_app.config.text import ReadsText
from deepspeech_app.errors import SettingError

ReportFormat = StrEnum("ReportFormat", "text json")
TranscriptFormat = StrEnum(
    "TranscriptFormat", "text json jsonl srt vtt fasta fastq manifest eaf textgrid"
)
AlignFormat = StrEnum("AlignFormat", "jsonl eaf textgrid srt vtt")
ExportFormat = StrEnum("ExportFormat", "onnx sherpa transformers checkpoint")
_EXPORT_SUFFIXES = {ExportFormat.onnx: ".onnx", ExportFormat.checkpoint: ".pth"}


@dataclass
class ModelPathConfig(Section):
    """Which model to open."""

    prefix: ClassVar[str] = "model"

    model_path: str = setting(REQUIRED, "A checkpoint, a run folder, or its address in a bucket.")
    language: str | None = setting(
        None, "With hf://, the language of a model that has several, as in tur."
    )


@dataclass
class LoadConfig(ModelPathConfig):
    """Which model to open, and how to run it."""

    cuda: bool | None = setting(None, "Use a GPU, even an Apple one. Default: if CUDA works.")
    use_half: bool = setting(False, "Run the network in 16-bit floats.")
    cache_gb: float = setting(
        2.0, "Keep this much of a speech network's outputs for reuse; 0 for none.", at_least=0
    )


@dataclass
class InferenceConfig(ReadsText):
    """A command that runs a model and decodes its output."""

    model: LoadConfig = field(default_factory=LoadConfig)
    lm: LmConfig = field(default_factory=LmConfig)


@dataclass
class BatchInferenceConfig(InferenceConfig):
    """A command that does so for many files."""

    batch_size: int = setting(20, "Maximum recordings per batch.", at_least=1)
    num_workers: int = setting(1, "Threads that load audio; 0 for none.", at_least=0)

    def check(self) -> None:
        if not self.lm.has_hotwords:  # unlike the server and Python, it cannot get some later
            refuse_if_changed(self.lm, ["hotword_weight"], "it has no effect without lm.hotwords")


@dataclass
class EvaluateConfig(WritesFiles, BatchInferenceConfig):
    """Score a model on a manifest."""

    test_manifest: str = setting(REQUIRED, "The utterances to score, or a folder of chunks.")
    verbose: bool = setting(False, "Show each reference and hypothesis, on stderr.")
    save_output: str | None = setting(
        None, "Save (probabilities, lengths, references) here.", local=True
    )
    report: str | None = setting(
        None, "Write an HTML page to listen to and work from, here.", local=True
    )
    rows: str | None = setting(
        None,
        "List every utterance in this .jsonl or .csv file, the most suspect transcript first.",
        local=True,
    )
    format: ReportFormat = setting(ReportFormat.text, "How to print the scores.")

    def check(self) -> None:
        super().check()
        refuse_if_changed(self.lm, ["top_paths"], "only the best transcript is scored")
        if self.rows and not self.rows.lower().endswith((".jsonl", ".csv")):
            self.refuse("rows", "its name must end in .jsonl or .csv")


FILE_FORMATS = ("eaf", "textgrid", "srt", "vtt")  # one file for each recording
ROW_FORMATS = ("manifest", "eaf", "textgrid")  # those of `transcribe` that cut audio into rows
_FIXED_FORMATS = ("srt", "vtt", "fasta", "fastq")  # nothing can be added to these


@dataclass
class TimedOutputConfig(WritesFiles):
    """What `transcribe` and `align` share."""

    output: str | None = setting(
        None,
        "Write to this file, not stdout. Its suffix chooses the format; .jsonl is a manifest.",
        local=True,
    )
    output_dir: str | None = setting(
        None, "Write each recording's eaf, textgrid, srt or vtt file here.", local=True
    )
    min_confidence: float = setting(0.0, "Leave out less confident rows.", at_least=0, at_most=1)
    tier: Any = setting(
        None, "If manifest is an ELAN or Praat file: the tier with its segments, or [several]."
    )

    @property
    def tiers(self) -> list[str]:
        return as_strings(self.tier)

    @property
    def suffix(self) -> str:
        return PurePath(self.output or "").suffix[1:].lower()

    def check_output(self, audio_path: str | None, manifest: str | None, form: str | None) -> None:
        if not (audio_path or manifest):
            raise SettingError("audio_path is required, or manifest. Give it as audio_path=...")
        if audio_path and manifest:
            self.refuse("manifest", "audio_path is given too. Choose one")
        given = PurePath(manifest or "").suffix[1:].lower()
        if not is_annotation_file(manifest):
            refuse_if_changed(self, ["tier"], "it needs manifest=FILE.eaf or FILE.TextGrid")
        elif not self.suffix == form == given:
            self.refuse("output", f"it must name the copy of {manifest}, with the same suffix")
        else:
            refuse_if_changed(self, ["max_duration"], f"the segments of {manifest} are not cut")
        if self.output and self.output_dir:
            self.refuse("output_dir", "output is given too. Choose one")
        if self.output_dir and form not in FILE_FORMATS:
            self.refuse("output_dir", f"it needs format={'|'.join(FILE_FORMATS)}. Use output=FILE")


@dataclass
class TranscribeConfig(TimedOutputConfig, BatchInferenceConfig):
    """Turn recordings into text."""

    audio_path: str | None = setting(
        None, "A file, folder or glob; - streams 16-bit PCM from stdin."
    )
    manifest: str | None = setting(None, "Or a manifest of recordings, which needs no text.")
    sample_rate: int | None = setting(
        None, "Sample rate of stdin. Default: the model's.", at_least=1000, at_most=768_000
    )
    offsets: bool = setting(False, "Add times in seconds, and confidences.")
    format: TranscriptFormat | None = setting(None, "Default: text, or fasta for a basecaller.")
    max_duration: float = setting(
        20.0, "With manifest, eaf and textgrid: cut longer audio at pauses, in seconds.", at_least=1
    )

    @property
    def chosen_format(self) -> TranscriptFormat | None:
        name = "manifest" if self.suffix == "jsonl" else self.suffix
        return self.format or TranscriptFormat.__members__.get(name)

    def check(self) -> None:
        if self.model.model_path == REQUIRED:
            return  # only the schema is being built
        super().check()
        self.check_output(self.audio_path, self.manifest, self.chosen_format)
        if self.sample_rate and self.audio_path != "-":
            self.refuse("sample_rate", "it applies only to audio_path=-")
        form = self.chosen_format
        if form not in ROW_FORMATS:
            names = "min_confidence", "max_duration"
            refuse_if_changed(self, names, f"it needs format={'|'.join(ROW_FORMATS)}")
        elif self.audio_path == "-":
            self.refuse("audio_path", f"format={form} needs a file to point to")
        if form in (*ROW_FORMATS, *_FIXED_FORMATS):
            refuse_if_changed(self.lm, ["top_paths"], f"format={form} holds one transcript")
        if form in _FIXED_FORMATS:
            refuse_if_changed(self, ["offsets"], f"format={form} has no place for them")


@dataclass
class AlignConfig(TimedOutputConfig, ReadsText):
    """Find the times of a long recording's plain text."""

    model: LoadConfig = field(default_factory=LoadConfig)
    audio_path: str | None = setting(None, "A recording, a folder or a glob.")
    text_path: str | None = setting(
        None, "Its text, or a folder of texts. Default: beside each recording."
    )
    text_suffix: str = setting(".txt", "Suffix of the text files: a.wav uses a.txt.")
    manifest: str | None = setting(None, "Or a manifest, whose rows are aligned with their text.")
    format: AlignFormat | None = setting(None, "Default: jsonl, which is a manifest.")
    max_duration: float = setting(
        LONG_ROW_SECONDS,
        "Cut a line that lasts longer into rows of half this or less, in seconds.",
        at_least=1,
    )

    @property
    def chosen_format(self) -> AlignFormat:
        return self.format or AlignFormat.__members__.get(self.suffix, AlignFormat.jsonl)

    def check(self) -> None:
        if self.model.model_path == REQUIRED:
            return  # only the schema is being built
        self.check_output(self.audio_path, self.manifest, self.chosen_format)
        if self.manifest:
            refuse_if_changed(self, ["text_path", "text_suffix"], "a manifest brings its own text")


@dataclass
class CorrectConfig(WritesFiles, InferenceConfig):
    """Check and correct transcripts, on a page in your browser."""

    manifest: str = setting(REQUIRED, "Transcribed rows, drafts, or both. It is never changed.")
    output: str = setting(REQUIRED, "The corrected manifest: a .jsonl or .csv file.", local=True)
    port: int = setting(
        8889, "The port on loopback; 0 takes a free one.", at_least=0, at_most=65_535
    )

    def check(self) -> None:
        refuse_if_changed(self.lm, ["top_paths"], "only the best transcript is offered")
        refuse_if_changed(self.lm, ["lm_workers"], "one row is searched at a time")
        if not self.lm.has_hotwords:
            refuse_if_changed(self.lm, ["hotword_weight"], "it has no effect without lm.hotwords")
        if self.output != REQUIRED and not self.output.lower().endswith((".jsonl", ".csv")):
            self.refuse("output", "its name must end in .jsonl or .csv")


@dataclass
class TuneLmConfig(BatchInferenceConfig):
    """Find a language model's best weights."""

    val_manifest: str = setting(REQUIRED, "The utterances to tune on. Never the test set.")
    alphas: list[float] = setting([0.1, 0.2, 0.4, 0.7, 1.2], "Values of lm.alpha.", at_least=0)
    betas: list[float] = setting([0.0, 1.0, 2.0, 3.5, 5.0], "Values of lm.beta.")
    widen: bool = setting(True, "Go past the end of a list of values, if the best is there.")
    format: ReportFormat = setting(ReportFormat.text, "How to print the result.")

    def check(self) -> None:
        super().check()
        refuse_if_changed(self.lm, ["top_paths"], "only the best transcript is scored")
        for name in ("alpha", "beta"):
            if getattr(self.lm, name) is not None:
                self.lm.refuse(name, f"tune-lm searches for it, so give {name}s=[...] instead")
            if not getattr(self, f"{name}s"):
                self.refuse(f"{name}s", "it needs at least one value")


@dataclass
class ExportConfig(WritesFiles, ReadsText):
    """Write a model for other tools or people, with its language model and a card."""

    model: ModelPathConfig = field(default_factory=ModelPathConfig)
    output: str = setting(
        REQUIRED, "The .onnx or .pth file to write, or a folder for the other formats.", local=True
    )
    int8: bool = setting(False, "Store the weights in 8 bits, for a smaller file.")
    streaming: bool = setting(False, "Take audio in chunks, with the state as inputs and outputs.")
    manifest: str | None = setting(None, "Measure the export's accuracy and speed on these clips.")
    format: ExportFormat = setting(ExportFormat.onnx, "What is to run it. checkpoint is for us.")
    lm: LmConfig = field(default_factory=LmConfig)
    val_manifest: str | None = setting(
        None, "Tune the language model's weights on these clips. Default: the run's, if needed."
    )
    full_lm: bool = setting(
        False, "Take the model's full language model, from which its text can be read back."
    )
    language: str | None = setting(None, "The language's name, for the card.")

    @property
    def has_lm_weights(self) -> bool:
        return any(getattr(self.lm, name) is not None for name in LmWeights._fields)

    def check(self) -> None:
        if self.output != REQUIRED:
            self._check_suffix()
        if self.format is not ExportFormat.onnx:
            refuse_if_changed(self, ["streaming"], "it needs format=onnx")
        if self.format not in (ExportFormat.onnx, ExportFormat.sherpa):
            refuse_if_changed(self, ["int8"], "it needs format=onnx or format=sherpa")
        kept = "decoder_type", "lm_path", *LmWeights._fields
        of_a_search = [each.name for each in fields(self.lm) if each.name not in kept]
        refuse_if_changed(self.lm, of_a_search, "an export holds no settings of the search")
        if self.lm.lm_path or self.lm.decoder_type is DecoderType.greedy:
            refuse_if_changed(self, ["full_lm"], "the run's own language model is not exported")
        if self.has_lm_weights:
            refuse_if_changed(self, ["val_manifest"], "the weights are given, so none are tuned")

    def _check_suffix(self) -> None:
        suffix = _EXPORT_SUFFIXES.get(self.format)
        if suffix and not self.output.endswith(suffix):
            self.refuse("output", f"its name must end in {suffix}, unless you give another format")
        if not suffix and self.output.endswith(tuple(_EXPORT_SUFFIXES.values())):
            self.refuse("output", f"format={self.format} writes several files. Name a folder")


@dataclass
class ServeConfig(InferenceConfig):
    """Transcribe over HTTP, with a page to try it on."""

    host: str = setting("127.0.0.1", "The address to listen on. There is no authentication.")
    port: int = setting(8888, "The port; 0 takes a free one.", at_least=0, at_most=65_535)
    max_upload_mb: float = setting(100.0, "Larger uploads get status 413.", above=0)
    max_audio_seconds: float = setting(3600.0, "Longer audio gets status 413.", above=0)
    max_queue: int = setting(64, "Maximum clients; others get status 503.", at_least=1)

    def check(self) -> None:
        if self.model.cache_gb not in (0, LoadConfig.cache_gb):
            self.model.refuse("cache_gb", "the server keeps nothing of its clients' speech")
