"""What to use in place of the keys of deepspeech.pytorch that this program does not take."""

_RENAMED = {
    "data.train_path": "data.train_manifest",
    "data.val_path": "data.val_manifest",
    "test_path": "test_manifest",
    "seed": "training.seed",
    "load_auto_checkpoint": "checkpointing.load_auto_checkpoint",
    "trainer.max_epochs": "training.epochs",
    "trainer.max_steps": "training.max_steps",
    "trainer.precision": "training.precision",
    "trainer.amp_level": "apex.opt_level",
    "trainer.gradient_clip_val": "optim.max_norm",
    "trainer.accumulate_grad_batches": "training.micro_batches",
    "trainer.deterministic": "training.deterministic",
    "trainer.val_check_interval": "training.validate_every",
    "trainer.check_val_every_n_epoch": "training.validate_each_epoch",
    "trainer.limit_train_batches": "data.max_clips",
    "trainer.limit_val_batches": "data.max_clips",
    "trainer.log_every_n_steps": "visualization.log_every",
    "trainer.logger": "visualization.tensorboard",
    "trainer.profiler": "visualization.profile_steps",
    "trainer.callbacks": "callbacks",
    "trainer.resume_from_checkpoint": "checkpointing.continue_from",
    "trainer.default_root_dir": "checkpointing.save_folder",
    "trainer.weights_save_path": "checkpointing.save_folder",
    "trainer.enable_checkpointing": "checkpointing.checkpoint",
    "trainer.checkpoint_callback": "checkpointing.checkpoint",
    "trainer.fast_dev_run": "+debug=dry_run",
    "trainer.overfit_batches": "+debug=overfit",
    "checkpoint.dirpath": "checkpointing.save_folder",
    "checkpoint.filepath": "checkpointing.save_folder",
    "checkpoint.filename": "checkpointing.best_val_model_name",
    "checkpoint.monitor": "training.monitor",
    "checkpoint.save_top_k": "training.keep_best",
    "checkpoint.save_last": "checkpointing.save_n_recent_models",
    "checkpoint.every_n_train_steps": "checkpointing.checkpoint_per_iteration",
    "checkpoint.train_time_interval": "checkpointing.checkpoint_seconds",
    "checkpoint.gcs_bucket": "checkpointing.gcs_bucket",
    "checkpoint.gcs_save_folder": "checkpointing.gcs_save_folder",
    "checkpoint.local_save_file": "checkpointing.local_save_file",
    "checkpoint": "checkpointing",
    "model.precision": "model.use_half",
}
# The keys of V3's search_lm_params.py.
_RENAMED_IN_TUNE_LM = {
    "model_path": "model.model_path",
    "test_path": "val_manifest",
    "lm_path": "lm.lm_path",
    "beam_width": "lm.beam_width",
    "alpha_from": "alphas",
    "alpha_to": "alphas",
    "beta_from": "betas",
    "beta_to": "betas",
    "n_jobs": "lm.lm_workers",
    "precision": "model.use_half",
}
_NOT_NEEDED = {
    "chunk_size_seconds": "long audio is cut into pieces without being asked",
    "data.prepare_data_per_node": "each rank reads the data for itself",
    "n_trials": "the grid of alphas and betas is searched",
    "is_character_based": "the WER chooses the weights",
    "spect_cfg": "the model brings its own features",
}
_TORCHRUN_KEYS = ("gpus", "devices", "num_nodes", "num_processes", "accelerator", "strategy")


def advice_for_old_key(command: str, key: str) -> str | None:
    """The end of a sentence that begins "Here, ", or None for a key that it never had."""
    renamed = _RENAMED | _RENAMED_IN_TUNE_LM if command == "tune-lm" else _RENAMED
    group, _, name = key.partition(".")
    if key in renamed:
        return f"use {renamed[key]}"
    if reason := _NOT_NEEDED.get(key) or _NOT_NEEDED.get(group):
        return f"leave it out: {reason}"
    if group == "augmentation":
        return f"use data.{key}"
    if group == "trainer" and name in _TORCHRUN_KEYS:
        return "the device is found automatically, and torchrun starts one process for each GPU"
    if group in ("trainer", "checkpoint"):
        return "see the training.* and checkpointing.* keys in --help"
    return None
