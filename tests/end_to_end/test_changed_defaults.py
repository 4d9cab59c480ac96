"""A later release may change defaults and recipes without restarting or altering anyone's run."""

import dataclasses
import shlex
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml

from deepspeech_app.checkpoint.format import write_checkpoint
from deepspeech_app.cli.parsing import hydra_app
from deepspeech_app.cli.parsing.commands import CONF
from deepspeech_app.config import data, optim, train
from deepspeech_app.config.fields import Section, from_flat, setting
from tests.support import faults, runs
from tests.support.processes import run
from tests.support.proxy import BUCKET

STOP = {"hooks": [partial(faults.signal_at, faults.STEP, 5, signal.SIGTERM)], "code": 143}
UNTYPED = ("training.epochs", "checkpointing.save_folder")


def set_default(cls, name, value):
    """As if the class had been written with this default."""
    cls.__dataclass_fields__[name].default = value
    names = [field.name for field in dataclasses.fields(cls)]
    defaults = list(cls.__init__.__defaults__)
    defaults[names.index(name)] = value
    cls.__init__.__defaults__ = tuple(defaults)
    setattr(cls, name, value)


def upgrade():
    set_default(optim.MuonConfig, "learning_rate", 0.02)
    set_default(data.AugmentationConfig, "gain_db", 1.0)
    set_default(train.TrainingConfig, "label_smoothing", 0.1)  # it was off
    set_default(train.TrainingConfig, "epochs", 7)


def new_rate(rate):
    return partial(set_default, optim.MuonConfig, "learning_rate", rate)


def use_recipes(folder):
    hydra_app.CONF = Path(folder).resolve()


def edit_recipes(*edits):
    shutil.copytree(CONF, "later_conf")
    for name, old, new in edits:
        path = Path("later_conf", name)
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
    return partial(use_recipes, "later_conf")


@pytest.fixture
def command(tiny):
    return [*(word for word in tiny if not word.startswith(UNTYPED)), "training.max_steps=12"]


def test_an_upgraded_command_finds_its_default_folder_and_ends_on_the_same_bits(command):
    run(*command, "checkpointing.save_folder=whole")
    run(*command, **STOP)
    [folder] = Path("runs").iterdir()
    later = [upgrade, edit_recipes(("train.yaml", "schedule: cosine", "schedule: linear"))]
    said = run(*command, hooks=later).err
    assert "Resuming  step 5," in said
    assert "optim.learning_rate: 0.005 (not 0.02); schedule: cosine (not linear)" in said
    runs.assert_same_run(folder, "whole")

    folder.rename("finished")
    run(*command, hooks=later)
    [new] = Path("runs").iterdir()
    assert new.name != folder.name
    assert runs.newest(new)["settings"]["optim.learning_rate"] == 0.02


def test_typing_an_old_default_does_not_take_over_the_plain_commands_run(command):
    run(*command, "optim.learning_rate=0.005", hooks=[new_rate(0.02), *STOP["hooks"]], code=143)
    assert "Resuming" not in run(*command, hooks=[new_rate(0.02), *STOP["hooks"]], code=143).err
    said = run(*command, hooks=[new_rate(0.01)]).err
    assert "Resuming  step 5," in said
    assert "optim.learning_rate: 0.02 (not 0.01)" in said


def test_a_renamed_folder_is_not_resumed(command):
    run(*command, **STOP)
    next(Path("runs").iterdir()).rename("runs/set_aside")
    assert "Resuming" not in run(*command).err


def test_a_sweeps_folders_in_a_bucket_are_found_after_an_upgrade(command, cloud):
    bucket = [f"checkpointing.gcs_bucket={BUCKET}", f"checkpointing.gcs_save_folder={cloud.folder}"]
    sweep = [command[0], "-m", *command[1:], "checkpointing=gcs", *bucket, "training.seed=3,4"]
    run(*sweep, **STOP)
    said = run(*sweep, hooks=[upgrade]).err
    assert (said.count("Resuming  step 5,"), said.count("Finished.")) == (1, 2)


def test_a_changed_recipe_is_found_and_keeps_its_stored_values(command):
    command.append("+experiment=an4")
    run(*command, "checkpointing.save_folder=whole")
    run(*command, **STOP)
    edits = [("keep_best: 5", "ema_decay: 0.9"), ("dropout: 0.2", "dropout: 0.5")]
    run(*command, hooks=[edit_recipes(*(("experiment/an4.yaml", *edit) for edit in edits))])
    [folder] = Path("runs").iterdir()
    runs.assert_same_run(folder, "whole")


def test_a_users_own_recipe_is_found_even_if_a_default_becomes_its_value(command):
    Path("mine/experiment").mkdir(parents=True)
    recipe = "# @package _global_\ndefaults:\n  - override /schedule: noam\n"
    Path("mine/experiment/own.yaml").write_text(recipe + "optim:\n  learning_rate: 0.02\n")
    command += ["+experiment=own", "--config-dir", "mine"]
    run(*command, **STOP)
    assert "Resuming  step 5," in run(*command, hooks=[upgrade]).err


def test_a_named_folder_alone_resumes_with_all_that_was_typed_before(tiny, uninterrupted):
    settings = [
        "optim=sgd",
        "optim.momentum=0.5",
        "model=unidirectional",
        "data.spect={mel_bands:9}",
    ]
    run(*tiny, *settings, **STOP)
    run("train", "checkpointing.save_folder=run", "visualization.log_every=1")
    runs.assert_same_run("run", uninterrupted(*settings))


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("optim.learning_rate=0.003", "optim.learning_rate: 0.01 there, 0.003 here"),
        ("data.spect={mel_bands:9}", "data.spect.mel_bands: 64 there, 9 here"),
        ("optim.learning_anneal=2", "schedule: cosine there, anneal here"),
        ("data.batch_seconds=16", "data.batch_size: 3 there, None here"),
        ("+experiment=classic", "model.hidden_size: 16 there, 1024 here"),
    ],
)
def test_a_typed_key_or_another_recipe_is_never_overruled(tiny, uninterrupted, typed, message):
    first = [word for word in tiny if "batch_seconds" not in word]
    run(*first, "optim.learning_rate=0.01", "data.batch_size=3", "training.max_steps=1")
    assert message in run("train", "checkpointing.save_folder=run", typed, code=1).err


def test_a_recipe_may_point_to_the_datas_new_place(tiny, own_corpus):
    recipe = Path("mine/experiment/own.yaml")
    recipe.parent.mkdir(parents=True)
    recipe.write_text("# @package _global_\ndata:\n  train_manifest: own/train.jsonl\n")
    command = [tiny[0], *tiny[2:], "+experiment=own", "--config-dir", "mine"]
    run(*command, **STOP)
    Path("own").rename("moved")
    recipe.write_text(recipe.read_text().replace("own/", "moved/"))
    assert "Resuming  step 5," in run(*command).err


def test_continuing_an_adam_run_keeps_adam_unless_another_is_typed(tiny):
    run(*tiny, "optim=adam", "checkpointing.save_folder=first", **STOP)
    command = [*tiny, "checkpointing.continue_from=first", "training.max_steps=6"]
    assert "of adam at 0.003" in run(*command).err
    said = run(*command, "optim=muon", "checkpointing.save_folder=other").err
    assert "has no muon state" in said


def test_dropping_max_steps_lifts_the_limit(tiny):
    run(*tiny, "training.max_steps=2")
    run(*tiny)
    assert runs.result("run")["epochs"] == 3


def test_a_real_run_does_not_inherit_a_debug_runs_limits(tiny):
    run(*tiny, "+debug=dry_run")
    assert "data.max_clips: 32 there, None here" in run(*tiny, code=1).err


def test_a_checkpoint_never_chooses_a_callback(tiny):
    run(*tiny, "+callbacks.say={_target_:tests.support.callbacks.Say,word:ran}", **STOP)
    done = run(*tiny, code=1)
    assert "callbacks: {" in done.err
    assert "ran" not in done.out


def use_fp16_for_auto():
    from deepspeech_app.training import sizing

    sizing.choose_precision = lambda asked, *_: train.Precision.fp16 if asked == "auto" else asked


def test_auto_values_are_decided_at_the_first_launch_and_stored(tiny, uninterrupted):
    said = run(*tiny, **STOP).err
    assert all(words in said for words in ("fp32", "steps of 1 x 3.5 s", "monitoring wer"))
    stored = yaml.safe_load(Path("run/config.yaml").read_text())["training"]
    assert (stored["precision"], stored["micro_batches"], stored["monitor"]) == ("fp32", 1, "wer")
    run(*tiny, "training.precision=auto", hooks=[use_fp16_for_auto])
    runs.assert_same_run("run", uninterrupted())


def test_a_key_that_is_newer_than_a_checkpoint_has_its_older_value():
    @dataclasses.dataclass
    class Later(Section):
        old: int = setting(1, "")
        switch: bool = setting(False, "", older=True)
        share: float = setting(0.3, "", older=0.7)

    assert from_flat(Later, {"old": 5}) == Later(5, True, 0.7)
    assert from_flat(Later, {"old": 5, "share": 0.0}).share == 0


def test_the_short_command_keeps_every_key_that_shapes_what_the_run_leaves(tiny):
    keys = ["training.max_steps=8", "training.build_lm=true", "training.max_skipped_steps=3"]
    keys += ["checkpointing.best_val_model_name=best.pth", "checkpointing.save_n_recent_models=9"]
    keys += ["training.ordered_sum=false", "training.device=cpu", "data.skip_unreadable=true"]
    run(*tiny, *keys, "checkpointing.save_folder=whole")
    run(*tiny, *keys, **STOP)
    run("train", "checkpointing.save_folder=run")
    assert Path("run/best.pth").read_bytes() == Path("whole/best.pth").read_bytes()
    assert runs.result("run") == runs.result("whole")
    settings = [runs.newest(folder)["settings"] for folder in ("run", "whole")]
    changed = {key for key, value in settings[0].items() if value != settings[1][key]}
    assert changed == {"checkpointing.save_folder", "data.num_workers"}


def test_mended_rows_are_named_with_the_command_that_uses_them(tiny, own_corpus):
    folder, data = own_corpus
    for number in (2, 3):
        soundfile.write(folder / f"train{number}.wav", np.zeros(32_000), 16_000)
    run(*tiny, *data, "training.max_steps=1")
    assert "usable now" not in run("train", "checkpointing.save_folder=run").err
    soundfile.write(folder / "train2.wav", np.full(64_000, 0.1), 16_000)
    said = run("train", "checkpointing.save_folder=run").err
    assert f"usable now (1: {folder}/train.jsonl:3)" in said
    command = said.split("to use them:\n")[1].splitlines()[0].partition(" train ")[2]
    assert "23 clips" in run("train", *shlex.split(command)).err


def test_the_short_command_goes_back_to_the_device_that_was_typed(tiny):
    run(*tiny, **STOP)
    contents = runs.newest("run")
    contents["settings"]["training.device"] = "cuda"  # as if it had begun on another machine
    with runs.checkpoints("run")[-1].open("w+b") as file:
        write_checkpoint(contents, file)
    assert "asks for CUDA" in run("train", "checkpointing.save_folder=run", code=2).err
    run("train", "checkpointing.save_folder=run", "training.device=auto")
