"""Settings of greedy decoding and beam search."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple

from deepspeech_app.config.fields import Section, setting

DecoderType = StrEnum("DecoderType", "greedy beam")


class LmWeights(NamedTuple):
    """How a language model's scores count in the search."""

    alpha: float = 0.5
    beta: float = 1.0
    unknown_penalty: float = 5.0


@dataclass
class LmConfig(Section):
    """How the network's output becomes text."""

    prefix: ClassVar[str] = "lm"

    decoder_type: DecoderType | None = setting(
        None, "Default: beam if there is a language model or a hotword."
    )
    lm_path: str | None = setting(None, "An ARPA or KenLM file. Default: the model's own, if any.")
    alpha: float | None = setting(
        None, "Language model weight. Default: tuned, or 0.5.", at_least=0
    )
    beta: float | None = setting(None, "Word insertion bonus. Default: tuned, or 1.")
    unknown_penalty: float | None = setting(
        None, "Penalty for an unknown word. Default: tuned, or 5.", at_least=0
    )
    beam_width: int = setting(100, "Hypotheses kept at each frame.", at_least=1)
    top_paths: int = setting(1, "Hypotheses to return.", at_least=1)
    cutoff_top_n: int = setting(40, "Maximum labels tried at each frame.", at_least=1)
    cutoff_prob: float = setting(
        1.0, "Try only the likeliest labels that add up to this probability.", above=0, at_most=1
    )
    lm_workers: int = setting(2, "Beam search threads, each on its own recording.", at_least=1)
    hotwords: Any = setting(None, "Names or phrases to favour, as in [Okoyo,New York].")
    hotwords_path: str | None = setting(None, "Or a text file of them, with one on each line.")
    # On LibriSpeech's validation clips, more finds few more hotwords, and costs other words.
    hotword_weight: float = setting(0.75, "What each letter of a hotword earns.", at_least=0)

    @property
    def phrases(self) -> list[object]:
        return as_list(self.hotwords)

    @property
    def has_hotwords(self) -> bool:
        return bool(self.phrases or self.hotwords_path)

    @property
    def files(self) -> list[str | None]:
        return [self.lm_path, self.hotwords_path]

    @property
    def uses_beam(self) -> bool:
        return self.decoder_type is DecoderType.beam or bool(self.lm_path) or self.has_hotwords

    @property
    def weights(self) -> LmWeights:
        given = {name: getattr(self, name) for name in LmWeights._fields}
        return LmWeights(**{name: value for name, value in given.items() if value is not None})

    def check(self) -> None:
        if self.decoder_type is DecoderType.greedy:
            names = "lm_path", "hotwords", "hotwords_path", "hotword_weight"
            refuse_if_changed(self, names, "it needs lm.decoder_type=beam")
        if self.top_paths > self.beam_width:
            self.refuse("top_paths", f"it must be at most lm.beam_width, {self.beam_width}")

    def refuse_unused(self) -> None:
        """Refuse what has no effect. The model must be open, since it may bring its own LM."""
        if not self.lm_path:
            for name, default in LmWeights._field_defaults.items():
                if getattr(self, name) not in (None, 0, default):  # deepspeech.pytorch's are 0
                    self.refuse(name, "it has no effect without lm.lm_path")
        if not self.uses_beam:
            names = "beam_width", "top_paths", "cutoff_top_n", "cutoff_prob"
            refuse_if_changed(self, names, "it has no effect without lm.decoder_type=beam")


def refuse_if_changed(section: Section, names: Iterable[str], reason: str) -> None:
    """Refuse the first of these settings that is not at its default."""
    for name in names:
        if getattr(section, name) not in ([], "", getattr(type(section), name)):
            section.refuse(name, reason)


def as_list(hotwords: Any) -> list[object]:
    """Hotwords as a list. Anything else is taken for one hotword, which is checked later."""
    if isinstance(hotwords, Iterable) and not isinstance(hotwords, str | Mapping):
        return list(hotwords)
    return [] if hotwords in (None, "") else [hotwords]
