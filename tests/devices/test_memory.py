"""Fitting a run into a device's memory."""

from functools import partial

import pytest
import torch

from benchmarks import activations, workloads
from deepspeech_app.models.device import kernel_choices_kept
from deepspeech_app.models.pretrained import hub
from deepspeech_app.training import memory, sizing
from tests.support import faults, runs
from tests.support.cuda_kernels import cuda_kernels
from tests.support.loopback import wait_until
from tests.support.meta_device import META
from tests.support.processes import run, start_ranks

T4_BYTES = 15e9
FORWARD = "deepspeech_app.training.step:forward"


@pytest.fixture
def recipe_on(monkeypatch, tmp_path):
    """`recipe_on(bytes)` is `few_hours` on 30 s clips, with an encoder of the published size."""
    library = hub.transformers()
    library.Wav2Vec2BertConfig(**workloads.W2V_BERT).save_pretrained("encoder")

    def without_values(source, cls, config, **_):
        with META:
            return cls.from_config(config)

    def build(gpu_bytes, main_bytes=32e9, *more):
        monkeypatch.setattr(memory, "gpu_bytes", lambda _: gpu_bytes)
        monkeypatch.setattr(memory, "main_memory_bytes", lambda: main_bytes)
        manifest = workloads.write_corpus(tmp_path, 4, 25, 30)
        keys = "+experiment=few_hours", "model.encoder=encoder", "training.precision=fp16"
        return workloads.build(manifest, META, *keys, *more)

    monkeypatch.setattr(hub.Source, "load_weights", without_values)
    with cuda_kernels(), kernel_choices_kept():
        yield build


@pytest.mark.slow
@pytest.mark.parametrize(("gpu_bytes", "recomputes"), [(T4_BYTES, True), (48e9, False)])
def test_the_recipe_trains_all_of_w2v_bert_within_the_gpus_memory(recipe_on, gpu_bytes, recomputes):
    built = recipe_on(gpu_bytes)
    assert built.state.model.encoder.recomputes_activations is recomputes
    assert built.config.data.batch_seconds > 45
    found = activations.measure(built)
    assert found.fixed == pytest.approx(16 * 580.5e6, rel=0.01)
    cast_weights = found.fixed / 8  # which autocast keeps until the forward pass ends
    assert found.fixed + cast_weights + found.activations < gpu_bytes - 2e9


def test_the_recipe_keeps_the_encoder_frozen_if_main_memory_could_not_save_it(recipe_on):
    assert not recipe_on(T4_BYTES, 13e9, "model.encoder_layers=[1]").config.model.trains_encoder


@pytest.mark.parametrize(("fitting", "seconds"), [(1e9, 240), (56.2, 56), (-3, 4)])
def test_a_batch_is_no_larger_than_what_fits(fitting, seconds):
    durations = torch.full([30_000], 12.0).numpy()
    assert sizing.auto_batch_seconds(durations, META, fitting) == seconds


def hold_at_most(seconds):
    """A batch of more than so many padded seconds runs out of memory."""

    def check(count, run, model, batch):
        if batch.signals.numel() > seconds * 16_000:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    faults.before(FORWARD, check)


def kill_once_saved():
    faults.signal_at(faults.STEP, 1)
    faults.before(faults.STEP, lambda *_: wait_until(lambda: runs.checkpoints("run")))


@pytest.fixture
def auto(tiny):
    return [word for word in tiny if "batch_seconds" not in word]


@pytest.mark.parametrize("sortagrad", ["true", "false"])
def test_a_batch_that_runs_out_of_memory_is_halved_and_stored(auto, sortagrad):
    auto += [f"data.sortagrad={sortagrad}", "training.epochs=1"]
    small = partial(hold_at_most, 5)
    killed = run(*auto, hooks=[small, kill_once_saved], code=-9)
    assert "Batches of 16 s ran out of memory, so data.batch_seconds is 4." in killed.err
    run(*auto)  # on a machine with room to spare
    run(*auto, "data.batch_seconds=4", "checkpointing.save_folder=typed")
    for part in ("state_dict", "optimizer"):
        runs.assert_identical(runs.newest("run")[part], runs.newest("typed")[part])


def test_all_ranks_halve_if_one_runs_out(auto):
    for rank in start_ranks(2, *auto, "training.epochs=1", hooks={1: [partial(hold_at_most, 9)]}):
        rank.wait()
    assert runs.newest("run")["settings"]["data.batch_seconds"] == 8


def test_a_typed_size_is_not_changed(tiny):
    said = run(*tiny, "data.batch_seconds=16", hooks=[partial(hold_at_most, 5)], code=1).err
    assert "Out of memory. Lower data.batch_seconds (now 16)" in said


def test_a_clip_that_does_not_fit_alone_is_named(auto):
    said = run(*auto, hooks=[partial(hold_at_most, 0.5)], code=1).err
    assert "even with one clip at a time" in said
    assert "train.jsonl:" in said
