import subprocess
import sys

import pytest
import yaml

from deepspeech_app.cli.parsing.commands import COMMANDS, all_keys, presets
from deepspeech_app.cli.parsing.hydra_app import compose_request
from tests.support.processes import ROOT, run


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("training.epohcs=9", "no setting training.epohcs. Did you mean training.epochs?"),
        ("+epohcs=9", "no setting epohcs. Did you mean training.epochs?"),
        ("+training.epohcs=9", "Did you mean training.epochs?"),
        ("+modle.hidden_size=9", "no setting modle.hidden_size. Did you mean model.hidden_size?"),
        ("optim=adamw", "no optim=adamw. Did you mean adam?"),
        ("optmi=adam", "Did you mean optim?"),
        ("+experiment=clasic", "Did you mean classic?"),
        ("experiment=classic", "+experiment="),
        ("optim.momentum=0.5", "optim.momentum is a setting only with optim=sgd"),
        ("training.epochs=many", "training.epochs=many is not possible: it must be a whole"),
        ("training.epochs=0", "training.epochs=0 is not possible: it must be at least 1"),
        ("optim.learning_rate=nan", "optim.learning_rate=nan is not possible"),
        ("model.rnn_type=GRU", "is not one of lstm, gru, rnn. Did you mean gru?"),
        ("model.conv_channels=8", "model.conv_channels=8 is not possible: it must be a list"),
        ("model.conv_channels=[8]", "one [frequency, time] pair for each"),
        ("model.conv_kernels=[[4,4],[5,5]]", "must be odd"),
        ("optim.learning_anneal=0.99", "To multiply by 0.99, give 1.0101"),
        ("optim.learning_anneal=1.2 schedule=cosine", "selects schedule=anneal"),
        ("data.batch_size=4 data.batch_seconds=9", "data.batch_seconds has no effect"),
        ("data.augmentation.noise_prob=0.9", "no effect without data.augmentation.noise_dir"),
        ("data.validate_on_train=true data.val_manifest=a", "data.val_manifest has no effect"),
        ("data.validate_on_train=true data.held_out_share=0.1", "held_out_share has no effect"),
        ("visualization.id=mine", "visualization.id has no effect without visualization."),
        ("apex.opt_level=O1 training.precision=bf16", "apex.opt_level=O1 means fp16"),
        ("checkpointing=gcs", "checkpointing.gcs_bucket is required"),
        ("training.finetune=true", "needs checkpointing.continue_from"),
        ("training.monitor_set=noisy", "is not in data.val_manifest"),
        ("training.load_parts=[{paht:a}]", "training.load_parts"),
        ("data.train_manifest=[1,2]", "it must be a path, or a list of paths"),
        ("+callbacks.a.size=1", "callbacks.a needs a _target_"),
        ("+callbacks.a._target_=nowhere.Thing", "callbacks.a: "),
        ("+callbacks.a._target_=builtins.dict", "must be a subclass of deepspeech_app.Callback"),
        ("data.train_path=a.json", "Here, use data.train_manifest"),
        ("trainer.max_epochs=3", "Here, use training.epochs"),
        ("+trainer.gpus=2", "torchrun"),
        ("+experiment=basecall", "data.train_manifest must name one folder"),
        ("training.monitor=accuracy", "is not a score of data.task=speech"),
        ("checkpointing.save_folder=gs://bucket/run", "see checkpointing=gcs"),
        ("epochs", "key=value"),
        ("lr=0.1", "Did you mean optim.learning_rate?"),
        ("--epochs 3", "Write training.epochs=VALUE"),
        ("optim.learning_rate=0,001", "Write a decimal with a dot"),
    ],
)
def test_a_mistake_is_refused_by_name(arguments, expected, tmp_path):
    assert expected in run("train", *arguments.split(), code=2).err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "arguments",
    [
        "data.train_manifest=a data.val_manifest=b +debug=overfit",
        "data.train_manifest=a data.held_out_share=0.1 +debug=overfit",
        "+experiment=an4 data.validate_on_train=true",
        "+experiment=an4 data.validate_on_train=true data.val_manifest=null",
    ],
)
def test_validating_on_the_training_data_goes_together_with_a_recipe(arguments):
    assert compose_request(arguments.split()).config.data.validate_on_train


@pytest.mark.parametrize("switch", ["wandb=true", "mlflow=true", "tensorboard=false"])
def test_a_run_may_be_named_for_any_dashboard_or_for_a_sweep_over_one(switch):
    request = compose_request(["visualization.id=mine", f"visualization.{switch}"])
    assert request.config.visualization.id == "mine"


@pytest.mark.parametrize("argument", ["--help", "training.epochs=0", "optim.learning_anneal=0.5"])
def test_help_and_refusals_do_not_wait_for_torch(argument):
    command = [sys.executable, "-X", "importtime", ROOT / "train.py", argument]
    imports = subprocess.run(command, capture_output=True, text=True).stderr
    assert "deepspeech_app.config" in imports
    assert " torch\n" not in imports


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_every_key(name):
    text = " ".join(run(name, "--help").out.split())
    for key in all_keys(COMMANDS[name]):
        assert key.name in text
        assert key.help in text


@pytest.mark.parametrize("recipe", presets()["experiment"])
@pytest.mark.parametrize("choices", ["optim=sgd model=unidirectional", "optim=adam"])
def test_every_recipe_composes_with_either_optimizer_and_model(recipe, choices):
    printed = run("train", f"+experiment={recipe}", *choices.split(), "--cfg", "job").out
    config = yaml.safe_load(printed)
    assert ("momentum" in config["optim"]) == ("sgd" in choices)
    assert ("lookahead_context" in config["model"]) == ("unidirectional" in choices)


@pytest.mark.parametrize("path", ["a=b.jsonl", "déjà vu (1), [2].jsonl", "007", "it's\\"])
def test_a_path_is_taken_as_typed(path):
    assert f"manifest {path}:" in run("train", f"data.train_manifest={path}", code=1).err


@pytest.mark.parametrize(
    ("section", "key"),
    [
        ("data.spect={mel_bands : 9}", "data.spect.mel_bands"),
        ("data={spect:{mel_bands:9}}", "data.spect.mel_bands"),
        ("optim={learning_rate:0.1}", "optim.learning_rate"),
        ("checkpointing={load_auto_checkpoint:false}", "checkpointing.load_auto_checkpoint"),
    ],
)
def test_a_section_that_is_typed_whole_counts_as_typing_just_its_keys(section, key):
    assert compose_request([section]).typed == {key}


def test_control_characters_in_a_message_are_escaped():
    said = run("check", "manifest=a\x1b[2Jb.csv", code=1).err
    assert "a\\x1b[2Jb.csv" in said
    assert "\x1b" not in said
