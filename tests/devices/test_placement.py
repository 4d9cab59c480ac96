"""What a GPU would be asked to do, checked without one."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.operations import count_operations
from deepspeech_app.cli.parsing.hydra_app import compose_request
from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.ctc.loss import ctc_loss
from deepspeech_app.decoding.decoder import build_decoder
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.launch.language_model import add_language_model
from deepspeech_app.models.device import kernel_choices_kept
from deepspeech_app.tasks import TASKS
from deepspeech_app.tensors import padded_length
from deepspeech_app.training import build, step
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.validation import validate
from tests.support import repeatable
from tests.support.cuda_kernels import cuda_kernels
from tests.support.encoders import save_encoder
from tests.support.meta_device import META, LikeCuda

PRETRAINED = "model=pretrained model.encoder={} model.hidden_size=8 model.hidden_layers=1"
SMALL = "model.hidden_size=8 model.hidden_layers=2"
MODELS = {
    "lstm": f"{SMALL} training.ema_decay=0.9 training.micro_batches=2 optim.gradient_noise=0.1",
    "gru": f"{SMALL} model.rnn_type=gru model.layer_norm=false training.label_smoothing=0.1",
    "streaming": f"{SMALL} model=unidirectional model.rnn_type=rnn optim=sgd",
    "linear": f"{SMALL} data.spect.features=linear model.normalization=per_band optim=adam",
    "classic": f"{SMALL} +experiment=classic",
    "whisper": PRETRAINED.format("whisper") + " model.freeze_encoder=false",
    "wav2vec2": PRETRAINED.format("wav2vec2") + " model.freeze_encoder=false",
    "wavlm": PRETRAINED.format("wavlm") + " model.freeze_encoder=false",
    "w2v-bert": PRETRAINED.format("w2v-bert") + " model.freeze_encoder=false",
    "linear head": "model=pretrained model.encoder=w2v-bert model.freeze_encoder=false "
    "model.head=linear training.activation_checkpointing=true",
    "frozen": PRETRAINED.format("whisper"),
    "recurrent head": PRETRAINED.format("whisper") + " model.head=recurrent",
}


def build_run(corpus, name, device, *more):
    for family in ("whisper", "wav2vec2", "wavlm", "w2v-bert"):
        if f"={family} " in MODELS[name]:
            save_encoder(family, Path(family))
    words = f"data.train_manifest={corpus}/train.jsonl data.max_clips=5 data.batch_seconds=3"
    words += " data.num_workers=0 data.augmentation.pad_prob=0"
    config = compose_request([*words.split(), *MODELS[name].split(), *more]).config
    return build.build_run(config, None, Ranks(device), {})


def first_step(run):
    with closing(run.loader.steps(run.state.position)) as steps:
        return next(steps)


@pytest.fixture
def on_meta(corpus):
    with cuda_kernels(), kernel_choices_kept():
        yield lambda name, *more: build_run(corpus, name, META, *more)


def watch_a_step(run):
    planned = first_step(run)
    with LikeCuda() as device:
        run.state.model.precompute(batch.audio for batch in planned.batches.values())
        device.waits.clear()  # a run does that before step 1
        report, _ = step.train_step(run, planned)
    assert not report.skipped
    return device


@pytest.mark.parametrize("name", MODELS)
def test_a_step_stays_on_the_device_and_waits_only_for_ctc_and_its_result(on_meta, name):
    run = on_meta(name)
    of_ctc = ["_forward_backward"] * run.config.training.micro_batches
    assert watch_a_step(run).waits == [*of_ctc, "_read_numbers"]


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("name", MODELS)
def test_by_default_every_operation_of_a_step_is_repeatable_on_cuda(on_meta, name, precision):
    run = on_meta(name, f"training.precision={precision}")
    assert torch.get_deterministic_debug_mode() == 2  # and not one that only warns
    assert torch.backends.cudnn.deterministic
    assert not torch.backends.cudnn.benchmark
    assert not repeatable.doubtful(watch_a_step(run).launched)


def test_the_check_notices_torchs_own_ctc_gradient():
    log_probs = torch.zeros(9, 1, 4, device=META, requires_grad=True)
    targets = torch.ones(1, 2, dtype=torch.long, device=META)
    with LikeCuda() as device:
        torch.nn.functional.ctc_loss(log_probs, targets, [9], [2]).backward()
    assert "_ctc_loss_backward" in repeatable.doubtful(device.launched)


def test_this_torch_refuses_none_of_the_operations_that_the_check_allows():
    documented = torch.use_deterministic_algorithms.__doc__
    assert "CUBLAS_WORKSPACE_CONFIG" not in documented  # which a notebook could not set in time
    refused = repeatable.refused_by_torch()
    assert "adaptiveavgpool2d" in refused
    allowed = repeatable.ALWAYS | repeatable.IN_DETERMINISTIC_MODE
    assert not {name for name in allowed if repeatable.plain_name(name) in refused}


class CountAll(TorchDispatchMode):
    """Counts views and operations on the CPU too."""

    operations = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.operations += 1
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("frames", [50, 1500])
def test_ctc_takes_under_100_operations_at_any_length(frames):
    log_probs = torch.zeros(32, frames, 30, device=META, requires_grad=True)
    lengths = torch.full([32], frames)
    targets = torch.ones(32 * (frames // 5), dtype=torch.long)
    with LikeCuda(), CountAll() as counted:
        ctc_loss(log_probs, lengths, targets, lengths // 5, 0).backward()
    assert 20 < counted.operations <= 100


@pytest.mark.parametrize(
    ("name", "stock"), [("classic", "packed"), ("default", "packed"), ("trained", "transformers")]
)
def test_a_step_launches_little_more_than_stock_torch(name, stock, tmp_path):
    with kernel_choices_kept():
        counts = count_operations(name, tmp_path, layers=4)
    assert counts["ours"] <= 1.2 * counts[stock]
    if stock == "packed":  # whose count grows with the clips' length, and so says little
        assert counts["ours"] <= 2.4 * counts["padded"]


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
        assert device.waits == ["_run"]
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
