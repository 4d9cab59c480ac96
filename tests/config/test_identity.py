from dataclasses import FrozenInstanceError, replace

import pytest

from deepspeech_app.config.checkpointing import GcsCheckpointingConfig
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.fields import Role, flatten
from deepspeech_app.config.identity import differences, run_names
from deepspeech_app.config.model import BidirectionalConfig, UnidirectionalConfig
from deepspeech_app.config.optim import AdamConfig, AnnealConfig, CosineConfig, SgdConfig
from deepspeech_app.config.request import Request
from deepspeech_app.config.resolve import resolve
from deepspeech_app.config.train import ApexConfig, OptLevel, TrainConfig, TrainingConfig

NONE = frozenset()


def name(**sections):
    return run_names(Request(TrainConfig(**sections))).folder


def test_what_affects_the_weights_changes_the_name():
    names = [
        name(),
        name(optim=SgdConfig()),
        name(model=UnidirectionalConfig()),
        name(model=BidirectionalConfig(dropout=0.0)),
        name(training=TrainingConfig(epochs=7)),
        name(training=TrainingConfig(seed=1)),
        name(training=TrainingConfig(micro_batches=2)),
        name(data=DataConfig(train_manifest="demo/train.jsonl")),
    ]
    assert len(set(names)) == len(names)


def test_the_machine_and_the_store_do_not_change_the_name():
    assert name() == name(
        training=TrainingConfig(no_cuda=True, threads=3),
        data=DataConfig(num_workers=9),
        checkpointing=GcsCheckpointingConfig(gcs_bucket="b", checkpoint_per_iteration=5),
    )


def test_differences_give_both_values():
    stored = flatten(TrainConfig(training=TrainingConfig(micro_batches=2)))
    config = TrainConfig(optim=SgdConfig(), model=BidirectionalConfig(hidden_size=7))
    assert differences(stored, config, Role.WEIGHTS) == [
        "optim: muon there, sgd here",
        f"model.hidden_size: {BidirectionalConfig.hidden_size} there, 7 here",
    ]


def test_learning_anneal_selects_its_schedule_and_keeps_a_chosen_warm_up():
    config = TrainConfig(optim=AdamConfig(learning_anneal=1.5))
    assert resolve(config, NONE, {}).config.schedule == AnnealConfig()
    config = replace(config, schedule=CosineConfig(warmup_steps=9))
    assert resolve(config, NONE, {}).config.schedule == AnnealConfig(warmup_steps=9)


@pytest.mark.parametrize(("level", "precision"), [("O0", "fp32"), ("O1", "fp16"), ("O2", "fp16")])
def test_apex_levels_map_to_a_precision(level, precision):
    config = TrainConfig(apex=ApexConfig(opt_level=OptLevel[level]))
    assert resolve(config, NONE, {}).config.training.precision == precision


def test_a_config_never_changes_once_it_is_built():
    with pytest.raises(FrozenInstanceError, match="seed"):
        TrainConfig().training.seed = 1
