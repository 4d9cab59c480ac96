"""Settings of greedy decoding and beam search."""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from deepspeech_app.config.fields import Section, setting

DecoderType = StrEnum("DecoderType", "greedy beam")


@dataclass
class LmConfig(Section):
    prefix: ClassVar[str] = "lm"

    decoder_type: DecoderType | None = setting(None, "Default: beam with an lm_path, else greedy.")
    lm_path: str | None = setting(None, "An n-gram model of words: ARPA, or KenLM's binary.")
    alpha: float = setting(0.5, "Weight of the language model.", at_least=0)
    beta: float = setting(1.0, "Word insertion bonus, with a language model.")
    unknown_penalty: float = setting(5.0, "Penalty for an out-of-vocabulary word.", at_least=0)
    beam_width: int = setting(100, "Hypotheses kept at each frame.", at_least=1)
    top_paths: int = setting(1, "Hypotheses to return.", at_least=1)
    cutoff_top_n: int = setting(40, "Maximum labels tried at each frame.", at_least=1)
    lm_workers: int = setting(2, "Beam search processes for a batch of recordings.", at_least=1)

    @property
    def uses_beam(self) -> bool:
        return self.decoder_type is DecoderType.beam or bool(self.lm_path)

    def check(self) -> None:
        if self.lm_path and self.decoder_type is DecoderType.greedy:
            self.refuse("lm_path", "it needs lm.decoder_type=beam")
        needs = {
            "lm.lm_path": (self.lm_path, ["alpha", "beta", "unknown_penalty"]),
            "lm.decoder_type=beam": (self.uses_beam, ["beam_width", "top_paths", "cutoff_top_n"]),
        }
        for need, (is_met, names) in needs.items():
            for name in names:
                if not is_met and getattr(self, name) not in (0, getattr(LmConfig, name)):
                    self.refuse(name, f"it has no effect without {need}")
        if self.top_paths > self.beam_width:
            self.refuse("top_paths", f"it must be at most lm.beam_width, {self.beam_width}")
