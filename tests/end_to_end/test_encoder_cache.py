"""A frozen encoder runs once for each clip."""

from pathlib import Path

import pytest

from tests.support import faults, runs
from tests.support.faults import ENCODE, stop_at
from tests.support.processes import run


def count_encodings():
    """Leaves out the time estimate, whose few batches would be much of this small corpus."""
    faults.set_attribute("deepspeech_app.launch.supervision:log_time_estimate", lambda run: None)
    faults.before(ENCODE, lambda *_: Path("encoded").open("a").write("."))  # noqa: SIM115


def encodings():
    count = len(Path("encoded").read_text()) if Path("encoded").exists() else 0
    Path("encoded").unlink(missing_ok=True)
    return count


@pytest.mark.slow
def test_a_frozen_encoder_runs_once_per_variant_and_the_cache_changes_no_bit(pretrained):
    command = [*pretrained(), "model.variants=2", "training.ema_decay=0.9", "training.keep_best=2"]
    run(*command, "checkpointing.save_folder=uncached", "model.cache_gb=0")
    stopped = run(*command, hooks=[count_encodings, stop_at(ENCODE, 9)], code=143)
    assert "Encoding the clips that are not cached yet." in stopped.err
    early = run("export", "model.model_path=run", "output=early.onnx").err
    assert "run has no validated model yet" in early
    run(*command, hooks=[count_encodings])
    assert encodings() == 2 * 24 + 5
    runs.assert_same_run("run", "uncached")
    other = ["checkpointing.save_folder=next_job", "optim=sgd", "data.batch_seconds=5"]
    run(*command, *other, hooks=[count_encodings])
    assert encodings() == 0


def test_the_validation_clips_are_encoded_before_the_first_step(pretrained):
    hooks = [count_encodings, stop_at(faults.STEP, 1)]
    run(*pretrained(), "model.variants=1", hooks=hooks, code=143)
    assert not runs.events("run", "validation")
    assert encodings() == 24 + 5


def test_a_reordered_corrected_and_longer_manifest_encodes_only_its_new_clips(
    pretrained, own_corpus
):
    folder, data = own_corpus
    command = [*pretrained(), *data, "training.epochs=1", "data.augmentation.join_prob=0.5"]
    rows = runs.read_lines(folder / "train.jsonl")
    runs.write_lines(folder / "train.jsonl", rows[:20])
    run(*command, hooks=[count_encodings])
    assert encodings() == 20 + 5

    rows[3]["text"] = "one"
    (folder / rows[4]["audio_filepath"]).rename(folder / "renamed.wav")
    rows[4]["audio_filepath"] = "renamed.wav"
    runs.write_lines(folder / "train.jsonl", rows[::-1])
    run(*command, "checkpointing.save_folder=next", hooks=[count_encodings])
    assert encodings() == 4
