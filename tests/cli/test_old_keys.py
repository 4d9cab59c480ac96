"""What the manual promises about the keys of deepspeech.pytorch."""

import re

import pytest

from deepspeech_app.cli.parsing import old_keys
from deepspeech_app.cli.parsing.commands import COMMANDS, all_keys
from deepspeech_app.cli.parsing.hydra_app import compose_settings
from deepspeech_app.errors import SettingError

V2_INFERENCE = {
    "lm": "alpha beam_width beta cutoff_prob cutoff_top_n decoder_type lm_path lm_workers "
    "top_paths",
    "model": "cuda model_path use_half",
}
V2 = {
    "train": {
        "apex": "loss_scale opt_level",
        "checkpointing": "best_val_model_name checkpoint checkpoint_per_iteration continue_from "
        "gcs_bucket gcs_save_folder load_auto_checkpoint local_save_file save_folder "
        "save_n_recent_models",
        "data": "batch_size labels_path num_workers train_manifest val_manifest",
        "data.augmentation": "noise_dir noise_max noise_min noise_prob spec_augment "
        "speed_volume_perturb",
        "data.spect": "sample_rate window window_size window_stride",
        "model": "hidden_layers hidden_size lookahead_context rnn_type",
        "optim": "betas eps learning_anneal learning_rate max_norm momentum weight_decay",
        "training": "dist_backend epochs finetune no_cuda seed",
        "visualization": "id log_dir log_params tensorboard visdom",
    },
    "evaluate": V2_INFERENCE | {"": "batch_size num_workers save_output test_manifest verbose"},
    "transcribe": V2_INFERENCE | {"": "audio_path offsets"},
    "serve": V2_INFERENCE | {"": "host port"},
}


def keys_of(*commands):
    return {key.name for command in commands for key in all_keys(COMMANDS[command])}


@pytest.mark.parametrize("command", V2)
def test_every_key_of_v2_is_ours_too(command):
    groups = V2[command].items()
    theirs = {f"{group}.{name}".lstrip(".") for group, names in groups for name in names.split()}
    assert theirs - keys_of(command) == set()


def test_every_key_that_is_advised_exists():
    advised = {"train": set(), "tune-lm": set()}
    for key, advice in old_keys.ADVICE.items():
        if advice.startswith("use ") and not key.endswith("*"):
            command = "tune-lm" if key.startswith("tune-lm:") else "train"
            advised[command].add(advice.removeprefix("use "))
    others = {"+debug=dry_run", "+debug=overfit", "checkpointing"}
    assert advised["train"] - keys_of("train", "evaluate") == others
    assert advised["tune-lm"] <= keys_of("tune-lm")


@pytest.mark.parametrize(
    ("command", "typed", "advice"),
    [
        ("evaluate", "test_path=a.json", "use test_manifest"),
        ("tune-lm", "test_path=a.json", "use val_manifest"),
        ("tune-lm", "spect_cfg.window=hann", "leave it out"),
        ("train", "augmentation.noise_dir=a", "use data.augmentation.noise_dir"),
        ("train", "checkpoint.verbose=true", "see the training.*"),
        ("transcribe", "chunk_size_seconds=5", "leave it out"),
    ],
)
def test_a_key_of_v3_gets_the_advice_for_its_command(command, typed, advice):
    with pytest.raises(SettingError, match=re.escape(f"deepspeech.pytorch's key. Here, {advice}")):
        compose_settings(command, [typed])
