from itertools import islice, takewhile
from pathlib import Path

import numpy as np
import pytest
import soundfile

from deepspeech_app.config.data import AugmentationConfig, DataConfig
from deepspeech_app.config.model import BidirectionalConfig, SpectConfig
from deepspeech_app.corpora import DEMO
from deepspeech_app.data.loader import Loader
from deepspeech_app.data.plan import Position
from deepspeech_app.errors import UserError
from deepspeech_app.models.registry import build_model
from deepspeech_app.tasks import TASKS
from deepspeech_app.tasks.task import Inherited
from tests.support.runs import assert_identical, read_lines, write_lines

MODEL = build_model(BidirectionalConfig(hidden_size=2), SpectConfig(), 2)


def load(folder, **options):
    paths = {f"{split}_manifest": f"{folder}/{split}.jsonl" for split in ("train", "val")}
    _, screen = TASKS["speech"].read_data(DataConfig(**paths | options), 0, Inherited())
    return screen(MODEL.output_frames)


def add_row(folder, text, seconds=1.0, split="train", **more):
    soundfile.write(folder / "new.wav", np.full(round(seconds * 16_000), 0.1), 16_000)
    manifest = folder / f"{split}.jsonl"
    write_lines(
        manifest, [*read_lines(manifest), {"audio_filepath": "new.wav", "text": text, **more}]
    )


def test_a_clip_too_short_for_its_text_is_named_and_skipped(own_corpus):
    folder, _ = own_corpus
    add_row(folder, "twenty letters in it", 0.1)
    data = load(folder)
    [message] = data.skipped
    assert "train.jsonl:25:" in message
    assert "new.wav lasts 0.10 s, too short for its 20-character transcript" in message
    assert len(data.train.durations) == 24


@pytest.mark.parametrize(
    ("text", "faster", "skipped"),
    [("zeroseven", False, 0), ("zeroseeen", False, 1), ("zeroseven", True, 1)],
)
def test_repeated_letters_and_the_fastest_speed_count(own_corpus, text, faster, skipped):
    folder, _ = own_corpus
    add_row(folder, text, 0.25)  # 9 frames of 30 ms, or 8 at the fastest speed
    augmentation = AugmentationConfig(speed_volume_perturb=faster)
    assert len(load(folder, augmentation=augmentation).skipped) == skipped


def test_case_is_matched_and_other_unknown_characters_are_reported(own_corpus):
    folder, _ = own_corpus
    Path("labels.json").write_text(str([*"_ ABCDEFGHIJKLMNOPQRSTUVWXYZ"]).replace("'", '"'))
    add_row(folder, "route 66")
    add_row(folder, "café", split="val")
    data = load(folder, labels_path="labels.json")
    assert data.skipped == [f"{folder}/train.jsonl:25: the labels lack '6'."]
    assert "val.jsonl:6: the labels lack 'É'" in data.warnings[0]
    batches = Loader(data, DataConfig(batch_seconds=16), MODEL, 0).validation_batches(
        data.validation["val"]
    )
    assert "CAFÉ" in [text for batch in batches for text in batch.texts]


def test_a_wrong_duration_is_noticed_and_corrected(own_corpus):
    folder, _ = own_corpus
    add_row(folder, "one", 1.5, duration=9)
    data = load(folder)
    assert "new.wav lasts 1.50 s, not 9 s" in data.warnings[0]
    assert data.train.durations[-1] == 1.5


def test_too_many_bad_rows_stop_the_run(own_corpus):
    folder, _ = own_corpus
    for number in range(12):
        (folder / f"train{number}.wav").unlink()
    with pytest.raises(UserError, match=r"(?s)train.jsonl:1: train0.wav does not exist.*12 of 24"):
        load(folder)


def test_without_a_validation_manifest_a_seeded_part_is_held_out(corpus):
    data, again = (load(corpus, val_manifest=None, held_out_share=0.25) for _ in range(2))
    assert len(data.validation["val"].rows) == 6
    assert sorted([*data.train.rows, *data.validation["val"].rows]) == list(range(24))
    assert list(data.validation["val"].rows) == list(again.validation["val"].rows)


def test_batches_do_not_depend_on_workers_or_on_where_loading_began(corpus):
    data = load(corpus, augmentation=AugmentationConfig(noise_dir=corpus / "noise"))
    whole = list(
        islice(
            Loader(data, DataConfig(batch_seconds=16, num_workers=0), MODEL, 0).steps(Position()), 7
        )
    )
    late = Loader(data, DataConfig(batch_seconds=16, num_workers=3), MODEL, 0).steps(
        whole[3].position
    )
    for expected, step in zip(whole[3:], late, strict=False):
        assert step.position == expected.position
        assert_identical(step.batches[0].signals, expected.batches[0].signals)
        assert_identical(step.batches[0].masks, expected.batches[0].masks)


def test_no_audio_is_read_for_finished_steps(corpus, monkeypatch):
    loader, read = (
        Loader(load(corpus), DataConfig(batch_seconds=16, batch_size=2, num_workers=0), MODEL, 0),
        [],
    )
    original = loader.data.train.signal
    monkeypatch.setattr(loader.data.train, "signal", lambda i: read.append(i) or original(i))
    step = next(loader.steps(Position(step=11, epoch=0, index=11)))
    assert read == step.batches[0].indices


def test_the_demo_corpus_is_small_and_validated_on_other_voices():
    train, val = ({r["speaker"] for r in read_lines(DEMO / f"{s}.jsonl")} for s in ("train", "val"))
    assert len(train) > 40
    assert len(val) > 5
    assert not train & val
    assert sum(path.stat().st_size for path in DEMO.rglob("*")) < 4e6


def test_joined_clips_keep_every_sample_and_word_in_order(corpus):
    data = load(corpus)
    only_join = AugmentationConfig(
        speed_volume_perturb=False, pad_prob=0, telephone_prob=0, join_prob=1
    )
    steps = Loader(
        data, DataConfig(batch_seconds=16, batch_size=7, augmentation=only_join), MODEL, 0
    ).steps(Position())
    for step in islice(steps, 4):
        [batch] = step.batches.values()
        assert len(batch.texts) < len(batch.indices) == step.utterances
        assert " ".join(batch.texts) == " ".join(data.train.clip(n).text for n in batch.indices)
        rows = [row[:length] for row, length in zip(batch.signals, batch.lengths, strict=True)]
        expected = np.concatenate([data.train.signal(index) for index in batch.indices])
        np.testing.assert_array_equal(np.concatenate(rows), expected)


def test_padded_clips_stay_within_the_batch_budget(corpus):
    augmentation = AugmentationConfig(pad_prob=0.5, join_prob=0)
    config, data = DataConfig(batch_seconds=8, augmentation=augmentation), load(corpus)
    steps = list(
        takewhile(lambda s: not s.position.epoch, Loader(data, config, MODEL, 0).steps(Position()))
    )
    assert sum(step.audio_seconds for step in steps) > 1.3 * data.train.durations.sum()
    for step in steps:
        assert step.batches[0].signals.numel() <= 8.01 * 16_000
        assert step.batches[0].lengths.sum() / 16_000 == pytest.approx(step.audio_seconds, abs=0.01)


def test_a_segment_that_runs_past_the_end_of_its_file_is_skipped(own_corpus):
    folder, _ = own_corpus
    add_row(folder, "one", 1.0, offset=0.5, duration=2)
    [message] = load(folder).skipped
    assert "lasts 1.00 s, but the row runs to 2.50 s" in message
