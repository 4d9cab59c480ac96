"""The model to export, with the language model that goes with it."""

import gzip
import logging
import math
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.loading import load_model_file
from deepspeech_app.checkpoint.run_folder import CONFIG, HELD_OUT
from deepspeech_app.config.decoding import DecoderType, LmConfig, LmWeights
from deepspeech_app.config.inference import ExportConfig
from deepspeech_app.decoding.choosing import TuningSet, search_weights
from deepspeech_app.decoding.language_model import as_text
from deepspeech_app.errors import SettingError
from deepspeech_app.inference.recogniser import Recogniser, recogniser_of
from deepspeech_app.terminal import progress_bar

log = logging.getLogger(__name__)

_MAX_TUNING_SECONDS = 900


@dataclass(frozen=True)
class Source:
    """All that an export is made from."""

    contents: Contents
    address: str
    recogniser: Recogniser  # whose decoder has the language model and its weights
    arpa: str | None = None
    is_full: bool = False  # it was not pruned for sharing, so its text can be read back
    lm_wer: float | None = None  # on the clips that tuned those weights

    @property
    def weights(self) -> LmWeights:
        return self.recogniser.decoder.config.weights

    @cached_property
    def data_settings(self) -> dict[str, Any]:
        """Those of the model's run, if its folder is on this disk."""
        try:
            return dict(yaml.safe_load((self._folder / CONFIG).read_bytes())["data"])
        except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError):
            return {}

    @property
    def validation_manifests(self) -> list[str]:
        """Those that the model's run validated on, if they are all still there."""
        if not (self.recogniser.heard and self.data_settings):
            return []  # the file only lies in the folder
        given = self.data_settings.get("val_manifest") or self._folder / HELD_OUT
        paths = list(map(str, given.values() if isinstance(given, dict) else [given]))
        return paths if all(map(os.path.isfile, paths)) else []

    @property
    def _folder(self) -> Path:
        path = Path(self.address)
        return path if path.is_dir() else path.parent


def open_source(config: ExportConfig) -> Source:
    """Load the model, and the language model that `config` chooses, with tuned weights."""
    address = os.path.expanduser(config.model.model_path)
    contents = load_model_file(address, config.model.language, full_lm=config.full_lm)
    own = contents["language_model"] = _own_language_model(contents, config)
    recogniser = recogniser_of(contents, "cpu", config.lm)
    lm = recogniser.decoder.lm
    if not lm:
        if config.val_manifest:
            config.refuse("val_manifest", "there is no language model to tune. Give lm.lm_path")
        return Source(contents, address, recogniser)
    if lm.binary:
        config.lm.refuse("lm_path", "it is in KenLM's binary form. Export needs the ARPA file")
    arpa = own["arpa"] if own else _read_arpa(config.lm)
    source = Source(contents, address, recogniser, arpa, is_full=config.full_lm or not own)
    if source.is_full:
        log.warning("Share this export only as you would its language model's text.")
    if config.has_lm_weights:
        return source
    if own and not config.val_manifest:
        return replace(source, lm_wer=own.get("wer"))
    if manifests := [config.val_manifest] if config.val_manifest else source.validation_manifests:
        return _tuned(source, manifests)
    log.warning("The language model has default weights. Add val_manifest=FILE to tune them.")
    return source


def _own_language_model(contents: Contents, config: ExportConfig) -> dict[str, Any] | None:
    """The run's, unless another is asked for. The full one has to be asked for by name."""
    own: dict[str, Any] | None = contents.get("language_model")
    if config.lm.lm_path or config.lm.decoder_type is DecoderType.greedy:
        return None
    is_full = bool(own and own.get("is_full"))
    if config.full_lm and not is_full:
        raise SettingError(
            f"full_lm=true, but {config.model.model_path} has no full language model. "
            "It is in the folder of a run that built one."
        )
    if is_full and not config.full_lm:  # from an export that asked for it, or an earlier version
        log.warning(
            "The language model is left out, since its text can be read back from it. Add "
            "full_lm=true to take it. For one that is fit to share, repeat the run's command, and "
            "export its folder."
        )
        return None
    if own and not is_full:
        log.info("Taking the language model that is fit to share.")
    return own


def _read_arpa(config: LmConfig) -> str:
    data = Path(str(config.lm_path)).expanduser().read_bytes()
    return as_text(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data)


def _tuned(source: Source, manifests: list[str]) -> Source:
    """Choose the weights as a run does, on an even sample of the clips."""
    recogniser = source.recogniser
    decoder = recogniser.decoder
    clips = [clip for manifest in manifests for clip in recogniser.test_clips(manifest)]
    clips = clips[:: math.ceil(sum(clip.seconds for clip in clips) / _MAX_TUNING_SECONDS)]
    frames = []
    with progress_bar(f"Tuning the language model on {', '.join(manifests)}") as show:
        for clip in clips:
            frames.append(recogniser.log_probs(recogniser.read_test_clip(clip)).numpy())
            show(len(frames) / len(clips))
    texts = [decoder.alphabet.normalise(clip.text) for clip in clips]
    tuning = TuningSet(decoder.greedy(), frames, texts)
    start = replace(decoder, config=replace(decoder.config, **LmWeights()._asdict()))
    weights, score = search_weights(start, tuning)
    log.info(
        "On %s, the language model takes the WER from %.2f%% to %.2f%%, with %s.",
        *(", ".join(manifests), tuning.score(tuning.greedy).wer, score.wer, as_keys(weights)),
    )
    tuned = replace(decoder, config=replace(decoder.config, **weights._asdict()))
    return replace(source, recogniser=replace(recogniser, decoder=tuned), lm_wer=score.wer)


def as_keys(weights: LmWeights) -> str:
    """The weights as the commands take them."""
    return " ".join(f"lm.{name}={value:g}" for name, value in weights._asdict().items())
