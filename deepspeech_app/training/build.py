"""Putting a run together from its settings and its origin."""

import hashlib
import logging

import torch

from deepspeech_app.checkpoint.format import Contents
from deepspeech_app.checkpoint.model import stored_alphabet
from deepspeech_app.config.train import Precision, TrainConfig
from deepspeech_app.data.keys import Stream, torch_seed
from deepspeech_app.data.loader import Loader
from deepspeech_app.data.training_data import TrainingData, load_training_data
from deepspeech_app.errors import UserError
from deepspeech_app.model.device import choose_precision
from deepspeech_app.model.network import DeepSpeech
from deepspeech_app.training.optimizers import make_optimizer, make_scaler
from deepspeech_app.training.origin import Origin
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.run import Run
from deepspeech_app.training.state import TrainingState

log = logging.getLogger(__name__)


def build_run(config: TrainConfig, origin: Origin | None, ranks: Ranks) -> Run:
    data = _load_data(config, origin, ranks)
    training, device = config.training, ranks.device
    precision = choose_precision(training.precision, device)
    torch.default_generator.manual_seed(torch_seed(training.seed, Stream.WEIGHTS))
    model = DeepSpeech(config.model, config.data.spect, len(data.alphabet)).to(device)
    state = TrainingState(
        model,
        make_optimizer(config.optim, model),
        make_scaler(device, precision is Precision.fp16, config.apex.fixed_scale),
    )
    if origin:
        state.restore(
            origin.contents if origin.is_own else _what_carries_over(origin, config, data)
        )
    loader = Loader(
        data,
        config.data,
        training.seed,
        training.micro_batches or ranks.size,
        ranks.rank,
        ranks.size,
        pin=device.type == "cuda",
    )
    return Run(config, state, data, loader, ranks, precision)


def _load_data(config: TrainConfig, origin: Origin | None, ranks: Ranks) -> TrainingData:
    """Each rank reads from its own disk, so they compare what they found."""
    alphabet = stored_alphabet(origin.contents) if origin else None
    stored = origin.contents["data"] if origin and origin.is_own else None
    try:
        data = load_training_data(config, alphabet, stored)
    except UserError as error:
        ranks.gather(error)
        raise
    digests = ranks.gather(_digest(data.fingerprints))
    for rank, digest in enumerate(digests):
        if isinstance(digest, UserError):
            raise UserError(f"On rank {rank}: {digest}")
        if digest != digests[0]:
            raise UserError(f"Rank {rank} finds other data than rank 0 under the same paths.")
    return data


def _digest(fingerprints: dict[str, torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for fingerprint in fingerprints.values():
        digest.update(fingerprint.numpy().tobytes())
    return digest.hexdigest()


def _what_carries_over(origin: Origin, config: TrainConfig, data: TrainingData) -> Contents:
    """Of another run's checkpoint: all that still means the same under this run's settings."""
    contents = dict(origin.contents)
    if contents.get("settings", {}).get("optim.kind") != config.optim.kind:
        contents.pop("optimizer", None)
        log.warning("%s has no %s state, so that starts afresh.", origin.address, config.optim.kind)
    if "results" in contents:
        contents["results"] = contents["results"] | {"skipped_in_a_row": 0}
        if _digest(contents["data"]) != _digest(data.fingerprints):
            contents["results"]["best"] = []  # scores on other data are no measure for this run
    return contents
