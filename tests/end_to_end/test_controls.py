import json
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

from tests.support import faults, runs
from tests.support.processes import run, start_ranks

CALLBACKS = "tests.support.callbacks"
EVERYTHING = (
    *("training.ema_decay=0.9", "optim.gradient_noise=0.01", "training.freeze=[convs.0]"),
    *("schedule=plateau", "schedule.patience=1", "training.patience=3", "training.min_delta=2"),
    *("training.monitor=loss", "training.validate_every=4", "training.epochs=30"),
    *("training.keep_best=3", "training.label_smoothing=0.1", "optim.learning_rate=0.03"),
    "data.augmentation.pad_prob=0.2",
    f"+callbacks.shrink={{_target_:{CALLBACKS}.Shrink,strength:1}}",
)


def test_every_control_together_survives_kills_bit_for_bit(tiny, uninterrupted):
    reference = uninterrupted(*EVERYTHING)
    assert runs.result(reference)["stopped_early"]
    assert len({row["lr"] for row in runs.events(reference, "step")}) >= 3
    kills = 0
    kill = {"hooks": [partial(faults.signal_at, faults.STEP, 9)], "code": None}
    while run(*tiny, *EVERYTHING, "checkpointing.checkpoint_per_iteration=3", **kill).code:
        kills += 1
        assert kills < 30
    assert kills >= 2
    runs.assert_same_run("run", reference)
    for part in ("moving_average", "callbacks"):
        runs.assert_identical(runs.newest("run")[part], runs.newest(reference)[part])


def test_every_control_together_is_the_same_on_two_ranks(tiny, uninterrupted):
    for rank in start_ranks(2, *tiny, *EVERYTHING, "training.micro_batches=1"):
        rank.wait()
    runs.assert_same_run("run", uninterrupted(*EVERYTHING))


def test_the_n_best_are_kept_and_their_average_is_validated(uninterrupted):
    folder = uninterrupted(*EVERYTHING)
    ranked = sorted(runs.events(folder, "validation"), key=lambda row: row["loss"])
    kept = [torch.load(folder / f"deepspeech_best_step_{row['step']}.pth") for row in ranked[:3]]
    assert len(list(folder.glob("deepspeech_best_*"))) == 3
    mean = sum(model["state_dict"]["output.weight"] for model in kept) / 3
    average = torch.load(folder / "deepspeech_average.pth")
    torch.testing.assert_close(average["state_dict"]["output.weight"], mean)
    [tried] = runs.events(folder, "average")
    assert runs.result(folder)["best_loss"] == min(tried["loss"], ranked[0]["loss"])


def test_each_term_of_the_loss_is_logged(uninterrupted):
    row = runs.events(uninterrupted(*EVERYTHING), "step")[0]
    assert row["smoothing_loss"] > 0
    assert row["loss"] == pytest.approx(row["ctc_loss"] + row["smoothing_loss"])


def test_the_moving_average_is_the_model_that_is_kept(tiny):
    run(*tiny, "training.ema_decay=0.9", "training.max_steps=4")
    last, kept = runs.newest("run"), runs.best("run")["state_dict"]
    runs.assert_identical(kept, last["moving_average"])
    assert not kept["output.weight"].equal(last["state_dict"]["output.weight"])


@pytest.mark.parametrize("override", ["optim.norm_type=inf", "optim.gradient_noise=1"])
def test_gradient_settings_change_the_update(tiny, uninterrupted, override):
    run(*tiny, override, "training.deterministic=true")
    ours, plain = (runs.events(folder, "step") for folder in ("run", uninterrupted()))
    assert ours[0]["loss"] == plain[0]["loss"]
    assert ours[3]["loss"] != plain[3]["loss"]
    assert (ours[0]["grad_norm"] < plain[0]["grad_norm"]) == ("inf" in override)


def test_fine_tuning_starts_anew_with_new_letters_and_frozen_parts(tiny, uninterrupted, own_corpus):
    folder, data = own_corpus
    rows = runs.read_lines(folder / "train.jsonl")
    runs.write_lines(
        folder / "train.jsonl", [r | {"text": r["text"].replace("e", "é")} for r in rows]
    )
    shutil.copytree(uninterrupted(), "old")
    command = [word for word in tiny if not word.startswith("model.")] + data
    command += ["training.finetune=true", "checkpointing.continue_from=old", "model.dropout=0"]
    command += ["training.freeze=[convs,rnns.1]", "training.max_steps=3"]
    assert "start afresh: 'é'" in run(*command).err
    old, new = runs.best("old"), runs.newest("run")
    assert new["position"]["step"] == 3
    assert new["labels"] == [*old["labels"], "é"]
    assert new["model"] == old["model"] | {"dropout": 0}
    for name, tensor in new["state_dict"].items():
        assert tensor.equal(old["state_dict"][name]) == name.startswith(("convs", "rnns.1"))
    shutil.rmtree("old")
    assert "Resuming  step 3," in run(*command, "training.max_steps=4").err


def test_fine_tuning_honours_a_recipes_key_even_at_its_default_value(tiny, uninterrupted):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/own.yaml").write_text("# @package _global_\nmodel:\n  dropout: 0.2\n")
    start = [
        "training.finetune=true",
        f"checkpointing.continue_from={uninterrupted('model.dropout=0')}",
    ]
    run(*tiny, *start, "training.max_steps=1", "+experiment=own", "--config-dir", "mine")
    assert runs.newest("run")["model"]["dropout"] == 0.2


def test_parts_come_from_several_checkpoints(tiny, uninterrupted):
    first, second = uninterrupted(), uninterrupted(*EVERYTHING)
    parts = f"[{{path:{first},source:convs}},{{path:{second},source:rnns.0}}]"
    run(
        *tiny,
        f"training.load_parts={parts}",
        "training.freeze=[convs,rnns]",
        "training.max_steps=1",
    )
    for name, source in (("convs.1.conv.weight", first), ("rnns.0.rnn.cell.bias_ih_l0", second)):
        assert runs.newest("run")["state_dict"][name].equal(runs.best(source)["state_dict"][name])


@pytest.mark.parametrize("monitored", ["null", "few"])
def test_several_manifests_and_named_validation_sets(tiny, own_corpus, monitored):
    folder, _ = own_corpus
    runs.write_lines(folder / "few.jsonl", runs.read_lines(folder / "train.jsonl")[:2])
    done = run(
        *tiny,
        "data.train_manifest=[own/train.jsonl,own/val.jsonl]",
        "data.val_manifest={clean:own/val.jsonl,few:own/few.jsonl}",
        f"training.monitor_set={monitored}",
        *("training.validate_every=2", "training.max_steps=5"),
    )
    assert "29 clips" in done.err
    rows = runs.events("run", "validation")
    assert [row["step"] for row in rows] == [2, 4, 5]
    clean, few = (rows[0]["sets"][name]["loss"] for name in ("clean", "few"))
    assert rows[0]["loss"] == pytest.approx(
        few if monitored == "few" else (5 * clean + 2 * few) / 7
    )


def test_callbacks_run_by_priority(tiny):
    late = f"+callbacks.late={{_target_:{CALLBACKS}.Say,word:b,priority:9}}"
    early = [f"+callbacks.early._target_={CALLBACKS}.Say", "+callbacks.early.word=a"]
    said = run(*tiny, late, *early, "training.max_steps=1").out.splitlines()
    assert said == [f"{when} {word}" for when in ("start", "validation", "end") for word in "ab"]


def test_callback_state_that_could_not_be_read_back_is_refused(tiny):
    done = run(*tiny, f"+callbacks.hoard._target_={CALLBACKS}.Hoard", code=1)
    assert "only tensors and plain values" in done.err
    assert not runs.checkpoints("run")


def test_the_profiler_covers_its_steps(tiny):
    run(*tiny, "visualization.profile_steps=[2,3]", "training.max_steps=5")
    assert "aten::" in Path("run/profile.txt").read_text()
    trace = json.loads(Path("run/profile_trace.json").read_text())["traceEvents"]
    assert sum(event["name"].startswith("Optimizer.step") for event in trace) == 2


@pytest.mark.slow
def test_the_overfit_preset_learns_its_batch():
    small = ["model.hidden_layers=1", "data.max_clips=2", "optim.learning_rate=0.01"]
    run("train", "+debug=overfit", *small, "checkpointing.save_folder=run")
    assert runs.result("run")["best_wer"] == 0


def test_the_dry_run_preset_takes_three_steps():
    assert "32 clips" in run("train", "+debug=dry_run", "checkpointing.save_folder=run").err
    assert [row["step"] for row in runs.events("run")][-1] == 3
