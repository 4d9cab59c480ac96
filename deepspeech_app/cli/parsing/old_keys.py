"""What to use in place of the keys of deepspeech.pytorch that this program does not take."""

_TORCHRUN = "the device is found automatically, and torchrun starts one process for each GPU"
_SEE_HELP = "see the training.* and checkpointing.* keys in --help"

# `command:key` holds for one command only, and `group.*` for the rest of a group.
ADVICE = {
    "data.train_path": "use data.train_manifest",
    "data.val_path": "use data.val_manifest",
    "data.prepare_data_per_node": "leave it out: each rank reads the data for itself",
    "augmentation.*": "use data.{key}",
    "test_path": "use test_manifest",
    "seed": "use training.seed",
    "load_auto_checkpoint": "use checkpointing.load_auto_checkpoint",
    "model.precision": "use model.use_half",
    "chunk_size_seconds": "leave it out: long audio is cut into pieces without being asked",
    "trainer.max_epochs": "use training.epochs",
    "trainer.max_steps": "use training.max_steps",
    "trainer.precision": "use training.precision",
    "trainer.amp_level": "use apex.opt_level",
    "trainer.gradient_clip_val": "use optim.max_norm",
    "trainer.accumulate_grad_batches": "use training.micro_batches",
    "trainer.deterministic": "use training.deterministic",
    "trainer.val_check_interval": "use training.validate_every",
    "trainer.check_val_every_n_epoch": "use training.validate_each_epoch",
    "trainer.limit_train_batches": "use data.max_clips",
    "trainer.limit_val_batches": "use data.max_clips",
    "trainer.log_every_n_steps": "use visualization.log_every",
    "trainer.logger": "use visualization.tensorboard",
    "trainer.profiler": "use visualization.profile_steps",
    "trainer.callbacks": "use callbacks",
    "trainer.resume_from_checkpoint": "use checkpointing.continue_from",
    "trainer.default_root_dir": "use checkpointing.save_folder",
    "trainer.weights_save_path": "use checkpointing.save_folder",
    "trainer.enable_checkpointing": "use checkpointing.checkpoint",
    "trainer.checkpoint_callback": "use checkpointing.checkpoint",
    "trainer.fast_dev_run": "use +debug=dry_run",
    "trainer.overfit_batches": "use +debug=overfit",
    "trainer.gpus": _TORCHRUN,
    "trainer.devices": _TORCHRUN,
    "trainer.num_nodes": _TORCHRUN,
    "trainer.num_processes": _TORCHRUN,
    "trainer.accelerator": _TORCHRUN,
    "trainer.strategy": _TORCHRUN,
    "trainer.*": _SEE_HELP,
    "checkpoint": "use checkpointing",
    "checkpoint.dirpath": "use checkpointing.save_folder",
    "checkpoint.filepath": "use checkpointing.save_folder",
    "checkpoint.filename": "use checkpointing.best_val_model_name",
    "checkpoint.monitor": "use training.monitor",
    "checkpoint.save_top_k": "use training.keep_best",
    "checkpoint.save_last": "use checkpointing.save_n_recent_models",
    "checkpoint.every_n_train_steps": "use checkpointing.checkpoint_per_iteration",
    "checkpoint.train_time_interval": "use checkpointing.checkpoint_seconds",
    "checkpoint.gcs_bucket": "use checkpointing.gcs_bucket",
    "checkpoint.gcs_save_folder": "use checkpointing.gcs_save_folder",
    "checkpoint.local_save_file": "use checkpointing.local_save_file",
    "checkpoint.*": _SEE_HELP,
    # The keys of V3's search_lm_params.py.
    "tune-lm:model_path": "use model.model_path",
    "tune-lm:test_path": "use val_manifest",
    "tune-lm:lm_path": "use lm.lm_path",
    "tune-lm:beam_width": "use lm.beam_width",
    "tune-lm:alpha_from": "use alphas",
    "tune-lm:alpha_to": "use alphas",
    "tune-lm:beta_from": "use betas",
    "tune-lm:beta_to": "use betas",
    "tune-lm:n_jobs": "use lm.lm_workers",
    "tune-lm:precision": "use model.use_half",
    "n_trials": "leave it out: the grid of alphas and betas is searched",
    "is_character_based": "leave it out: the WER chooses the weights",
    "spect_cfg.*": "leave it out: the model brings its own features",
}


def advice_for_old_key(command: str, key: str) -> str | None:
    """The end of a sentence that begins "Here, ", or None for a key that it never had."""
    group = key.partition(".")[0]
    advice = ADVICE.get(f"{command}:{key}") or ADVICE.get(key) or ADVICE.get(f"{group}.*")
    return advice and advice.format(key=key)
