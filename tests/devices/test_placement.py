"""What a GPU would be asked to do, checked without one."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.cli.parsing.hydra_app import compose_request
from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.decoding.decoder import build_decoder
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.launch.language_model import add_language_model
from deepspeech_app.tasks import TASKS
from deepspeech_app.tensors import padded_length
from deepspeech_app.training import build, step
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.validation import validate
from tests.support.encoders import save_encoder
from tests.support.meta_device import META, LikeCuda

PRETRAINED = "model=pretrained model.encoder={} model.hidden_size=8 model.hidden_layers=1"
SMALL = "model.hidden_size=8 model.hidden_layers=2"
MODELS = {
    "lstm": f"{SMALL} training.ema_decay=0.9 training.micro_batches=2 optim.gradient_noise=0.1",
    "gru": f"{SMALL} model.rnn_type=gru model.layer_norm=false training.label_smoothing=0.1",
    "streaming": f"{SMALL} model=unidirectional model.rnn_type=rnn optim=sgd",
    "linear": f"{SMALL} data.spect.features=linear model.normalization=per_band optim=adam",
    "whisper": PRETRAINED.format("whisper") + " model.freeze_encoder=false",
    "wav2vec2": PRETRAINED.format("wav2vec2") + " model.freeze_encoder=false",
    "wavlm": PRETRAINED.format("wavlm") + " model.freeze_encoder=false",
    "w2v-bert": PRETRAINED.format("w2v-bert") + " model.freeze_encoder=false",
    "frozen": PRETRAINED.format("whisper"),
}


def build_run(corpus, name, device):
    for family in ("whisper", "wav2vec2", "wavlm", "w2v-bert"):
        if f"={family} " in MODELS[name]:
            save_encoder(family, Path(family))
    words = f"data.train_manifest={corpus}/train.jsonl data.max_clips=5 data.batch_seconds=3"
    words += " data.num_workers=0 data.augmentation.pad_prob=0"
    config = compose_request([*words.split(), *MODELS[name].split()]).config
    return build.build_run(config, None, Ranks(device), {})


def first_step(run):
    with closing(run.loader.steps(run.state.position)) as steps:
        return next(steps)


@pytest.fixture
def on_meta(corpus, monkeypatch):
    """torch has no random generator and no autocast for the meta device."""
    for module in (build, step):
        monkeypatch.setattr(module, "seed_generators", lambda device, seed: None)
    autocast = torch.autocast
    monkeypatch.setattr(
        torch, "autocast", lambda _, *more, **named: autocast("cpu", *more, **named)
    )
    return lambda name: build_run(corpus, name, META)


@pytest.mark.parametrize("name", MODELS)
def test_a_step_stays_on_the_device_and_waits_for_it_once(on_meta, name):
    if name in ("wav2vec2", "wavlm") and torch.__version__ < "2.8":
        pytest.skip("this torch has no meta kernel for the gradient of weight normalisation")
    run = on_meta(name)
    planned = first_step(run)
    with LikeCuda() as device:
        for batch in planned.batches.values():  # as a run does before step 1
            run.state.model.precompute(batch.to(run.state.model).signals, batch.lengths)
        device.waits.clear()
        report, _ = step.train_step(run, planned)
    assert not report.skipped
    assert device.waits == ["_read_numbers"]


@pytest.mark.parametrize("name", ["streaming", "whisper", "wav2vec2", "w2v-bert", "frozen"])
@pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
def test_validation_saving_and_inference_stay_on_the_device(on_meta, name):
    run = on_meta(name)
    with LikeCuda():
        assert validate(run).metrics["wer"] > 0
        assert all(x.is_cpu for x in run.state.snapshot()["state_dict"].values())
        run.config = replace(run.config, training=replace(run.config.training, build_lm=True))
        add_language_model(run, [])
        assert run.state.results.language_model
    model = run.state.model.eval()
    model.cached_encoder = None  # as once it is loaded from its file
    decoder = build_decoder(run.data.alphabet, 0.02, LmConfig())
    recogniser, signal = Recogniser(model, decoder, 4, TASKS["speech"]), np.zeros(9001, "f")
    with LikeCuda() as device:
        assert len(recogniser.log_probs(signal)) == model.output_frames(len(signal))
        assert device.waits == ["run"]
        if name == "streaming":
            stream = recogniser.stream()
            stream.feed(signal)
            assert stream.finish().score > 0


def test_the_check_notices_a_stray_tensor_and_each_kind_of_wait():
    x = torch.zeros(3, device=META)
    with LikeCuda() as device:
        with pytest.raises(AssertionError, match="mixes devices"):
            torch.cat([x, torch.zeros(3)])
        x.sum().item(), x.tolist(), x.cpu(), torch.zeros(3).to(META), x.copy_(torch.zeros(3))
        torch.zeros(3).to(META, non_blocking=True)
    assert len(device.waits) == 5


@pytest.mark.parametrize("name", ["gru", "streaming", "whisper", "wav2vec2", "w2v-bert", "frozen"])
def test_an_accelerators_extra_padding_changes_no_loss(corpus, name):
    run = build_run(corpus, name, torch.device("cpu"))
    padded = replace(run, loader=replace(run.loader, device=META))
    batches = [first_step(each).batches[0] for each in (run, padded)]
    assert batches[0].signals.shape < batches[1].signals.shape
    model, ctc = run.state.model.eval(), run.objective["ctc_loss"]
    torch.testing.assert_close(*(ctc(step.forward(run, model, batch), batch) for batch in batches))


@given(st.integers(0, 10**8))
def test_padding_adds_an_eighth_at_most(samples):
    assert samples <= padded_length(samples, META) <= 1.125 * samples


def test_clips_of_half_a_second_to_30_seconds_have_under_50_lengths():
    assert len({padded_length(samples, META) for samples in range(8000, 480_000, 37)}) < 50
