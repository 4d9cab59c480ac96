"""Settings of the commands other than `train`."""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import PurePath
from typing import Any, ClassVar

from deepspeech_app.config.decoding import DecoderType, LmConfig, LmWeights, refuse_if_changed
from deepspeech_app.config.fields import REQUIRED, Section, setting
from deepspeech_app.config.model import SpectConfig
from deepspeech_app.config.text import Case, Punctuation, ReadsText, TextConfig, UnicodeForm
from deepspeech_app.errors import SettingError

Corpus = StrEnum(
    "Corpus",
    "an4 librispeech common_voice tedlium voxforge ljspeech kaldi folder manifest "
    "elan textgrid subtitles parquet iwslt",
)
LmUnit = StrEnum("LmUnit", "auto word character")
ReportFormat = StrEnum("ReportFormat", "text json")
TranscriptFormat = StrEnum(
    "TranscriptFormat", "text json jsonl srt vtt fasta fastq manifest eaf textgrid"
)
AlignFormat = StrEnum("AlignFormat", "jsonl eaf textgrid srt vtt")
ExportFormat = StrEnum("ExportFormat", "onnx sherpa transformers checkpoint")
TableFormat = StrEnum("TableFormat", "text csv json")

LONG_ROW_SECONDS = 40.0  # a longer row trains badly, and its memory grows with the square


def _strings(given: Any) -> list[str]:
    given = given or []
    return [str(each) for each in given] if isinstance(given, list) else [str(given)]


@dataclass(kw_only=True)
class WritesFiles(Section):
    """A command that guards the files it would replace."""

    overwrite: bool = setting(False, "Replace files that were edited, or that others wrote.")


@dataclass
class RunsConfig(Section):
    """Compare runs in a table."""

    folder: str = setting("runs", "Compare the runs below this folder or address.")
    format: TableFormat = setting(TableFormat.text, "How to print the table.")


@dataclass
class PrepareConfig(WritesFiles, ReadsText):
    """Write train, val and test manifests for a corpus."""

    corpus: Corpus = setting(REQUIRED, "The layout of the source.")
    source: Any = setting(None, "A folder, archive, manifest or URL, or [several] to merge.")
    target: str = setting(
        REQUIRED, "The folder for train.jsonl, val.jsonl and test.jsonl.", local=True
    )
    tier: Any = setting(None, "For elan and textgrid: the transcript's tier, or [several].")
    text_suffix: str | None = setting(
        None, "For folder, subtitles and iwslt: how the text files end, as in .en.srt or .que."
    )
    val_share: float = setting(0.07, "Share of the speech to validate on.", at_least=0, below=1)
    test_share: float = setting(0.07, "Share of the speech to test on.", at_least=0, below=1)
    seed: int = setting(0, "Seeds the choice of held-out speakers.", at_least=0)
    min_duration: float = setting(0.0, "Leave out shorter clips, in seconds.", at_least=0)
    max_duration: float | None = setting(None, "Leave out longer clips, in seconds.", above=0)

    @property
    def sources(self) -> list[str]:
        return _strings(self.source)

    @property
    def tiers(self) -> list[str]:
        return _strings(self.tier)

    def check(self) -> None:
        if self.tiers and self.corpus not in (Corpus.elan, Corpus.textgrid):
            self.refuse("tier", "it is for corpus=elan and corpus=textgrid")
        if self.text_suffix and self.corpus not in (Corpus.folder, Corpus.subtitles, Corpus.iwslt):
            self.refuse("text_suffix", "it is for corpus=folder, subtitles and iwslt")
        if self.val_share + self.test_share >= 1:
            self.refuse("test_share", "with val_share, it leaves nothing to train on")
        if self.max_duration and self.max_duration < self.min_duration:
            self.refuse("max_duration", "it must be at least min_duration")


@dataclass
class PackConfig(WritesFiles, ReadsText):
    """Pack a manifest's audio into shards, to train from a bucket."""

    manifest: str = setting(REQUIRED, "The manifest to pack.")
    target: str = setting(REQUIRED, "The folder or address for the shards and manifest.jsonl.")
    shard_minutes: float = setting(60.0, "Audio in each shard.", above=0)


@dataclass
class CheckDataConfig(Section):
    """The part of `train`'s data settings that decides which rows can be used."""

    prefix: ClassVar[str] = "data"

    labels_path: str | None = setting(None, "Report characters that these labels lack.")
    fastest_speed: float = setting(1.1, "The fastest speed change in training.", at_least=1)
    spect: SpectConfig = field(default_factory=SpectConfig)
    text: TextConfig = field(default_factory=TextConfig)

    def check(self) -> None:
        unused = ["window"]
        if self.spect.window_samples // 2 + 1 >= SpectConfig.mel_bands:  # else fewer are needed
            unused.append("mel_bands")
        refuse_if_changed(self.spect, unused, "it has no effect on which rows can be used")


@dataclass
class CheckConfig(ReadsText):
    """Describe a manifest, and list its problems."""

    manifest: str = setting(REQUIRED, "The manifest to check, as for training.")
    val_manifest: str | None = setting(None, "Also check this manifest, and any overlap.")
    time_stride: int = setting(3, "Feature frames per output frame.", at_least=1)
    data: CheckDataConfig = field(default_factory=CheckDataConfig)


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


def is_annotation_file(manifest: str | None) -> bool:
    """Whether a manifest is an ELAN or Praat file, of which a copy with more tiers is written."""
    return PurePath(manifest or "").suffix.lower() in (".eaf", ".textgrid")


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
        return _strings(self.tier)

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
class BuildLmConfig(WritesFiles, ReadsText):
    """Estimate an n-gram language model."""

    manifest: Any = setting(
        REQUIRED, "A manifest, a .txt file with a sentence on each line, or [several]."
    )
    output: str = setting(
        REQUIRED, "The ARPA file to write; gzipped, if it ends in .gz.", local=True
    )
    unit: LmUnit = setting(LmUnit.auto, "Default: character for a script without spaces, or word.")
    order: int | None = setting(
        None, "The longest n-gram. Default: 3 words, or 6 characters.", at_least=1, at_most=10
    )
    case: Case = setting(Case.keep, "Convert the text to one case. Decoding ignores case.")
    punctuation: Punctuation = setting(Punctuation.keep, "As the model's data.text.punctuation.")
    unicode: UnicodeForm = setting(UnicodeForm.NFC, "As the model's data.text.unicode.")
    language: str | None = setting(None, "As the model's data.text.language.")
    letters: str = setting("", "As the model's data.text.letters.")
    numbers: bool = setting(False, "As the model's data.text.numbers.")
    replace: Any = setting(None, "As the model's data.text.replace.")

    @property
    def manifests(self) -> list[str]:
        return _strings(self.manifest)

    def rules(self) -> TextConfig:
        names = ("case", "punctuation", "unicode", "language", "letters", "numbers", "replace")
        try:
            return TextConfig(**{name: getattr(self, name) for name in names})
        except SettingError as error:
            raise SettingError(str(error).replace("data.text.", "")) from None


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
        False, "Take the run's full language model, from which its transcripts can be read back."
    )
    language: str | None = setting(None, "The language's name, for the card.")

    @property
    def has_lm_weights(self) -> bool:
        return any(getattr(self.lm, name) is not None for name in LmWeights._fields)

    def check(self) -> None:
        is_onnx = self.output.endswith(".onnx")
        if self.output != REQUIRED and self.format is ExportFormat.onnx and not is_onnx:
            self.refuse("output", "its name must end in .onnx, unless you give another format")
        if is_onnx and self.format is not ExportFormat.onnx:
            self.refuse("output", f"format={self.format} writes no single ONNX file")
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
