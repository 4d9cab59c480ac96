"""The keys of deepspeech.pytorch that have another name here, or none."""

_RENAMED = {
    "data.train_path": "data.train_manifest",
    "data.val_path": "data.val_manifest",
    "test_path": "test_manifest",
    "seed": "training.seed",
    "load_auto_checkpoint": "checkpointing.load_auto_checkpoint",
    "trainer.max_epochs": "training.epochs",
    "trainer.max_steps": "training.max_steps",
    "trainer.precision": "training.precision",
    "trainer.gradient_clip_val": "optim.max_norm",
    "trainer.accumulate_grad_batches": "training.micro_batches",
    "trainer.deterministic": "training.deterministic",
    "trainer.val_check_interval": "training.validate_every",
    "trainer.log_every_n_steps": "visualization.log_every",
    "trainer.resume_from_checkpoint": "checkpointing.continue_from",
    "trainer.default_root_dir": "checkpointing.save_folder",
    "trainer.enable_checkpointing": "checkpointing.checkpoint",
    "trainer.fast_dev_run": "+debug=dry_run",
    "trainer.overfit_batches": "+debug=overfit",
    "checkpoint.dirpath": "checkpointing.save_folder",
    "checkpoint.filepath": "checkpointing.save_folder",
    "checkpoint.filename": "checkpointing.best_val_model_name",
    "checkpoint.monitor": "training.monitor",
    "checkpoint.save_top_k": "training.keep_best",
    "checkpoint.every_n_train_steps": "checkpointing.checkpoint_per_iteration",
    "checkpoint.gcs_bucket": "checkpointing.gcs_bucket",
    "checkpoint.gcs_save_folder": "checkpointing.gcs_save_folder",
    "checkpoint": "checkpointing",
    "model.precision": "model.use_half",
}
_BY_TORCHRUN = ("gpus", "devices", "num_nodes", "accelerator", "strategy")


def advice_for(key: str) -> str | None:
    if ours := _RENAMED.get(key):
        return f"use {ours}"
    if key.startswith("augmentation."):
        return f"use data.{key}"
    if key.startswith("trainer.") and key.removeprefix("trainer.") in _BY_TORCHRUN:
        return "the device is found by itself, and torchrun starts one process for each GPU"
    if key.startswith(("trainer.", "checkpoint.")):
        return "see the training.* and checkpointing.* keys in --help"
    return None
