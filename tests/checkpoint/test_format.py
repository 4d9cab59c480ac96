import io
import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.checkpoint.format import read_checkpoint, write_checkpoint
from deepspeech_app.checkpoint.writer import is_finite, snapshot
from deepspeech_app.errors import DamagedFileError, UserError


def written(contents):
    file = io.BytesIO()
    write_checkpoint(contents, file)
    return file.getvalue()


DATA = written({"state_dict": {"w": torch.arange(9.0)}})


def test_torch_opens_a_checkpoint_and_we_open_what_it_saves_again():
    file = io.BytesIO()
    torch.save(torch.load(io.BytesIO(DATA), weights_only=True), file)
    assert read_checkpoint(file, "x")["state_dict"]["w"].tolist() == list(range(9))


def test_any_flipped_byte_is_noticed():
    for position in range(len(DATA)):
        data = bytearray(DATA)
        data[position] ^= 0x40
        with pytest.raises(DamagedFileError):
            read_checkpoint(io.BytesIO(data), "x")


@given(st.integers(0, len(DATA) - 1))
def test_any_cut_is_noticed(size):
    with pytest.raises(DamagedFileError):
        read_checkpoint(io.BytesIO(DATA[:size]), "x")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_a_file_that_would_run_code_is_refused():
    with pytest.raises(UserError):
        read_checkpoint(io.BytesIO(written({"state_dict": Trap()})), "x")
    assert not os.path.exists("sprung")


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(UserError, match=r"version 99\. Upgrade"):
        read_checkpoint(io.BytesIO(written({"format_version": 99})), "x")


def test_a_snapshot_is_a_copy_that_reuses_the_memory_of_a_spare():
    live = {"a": {"w": torch.ones(3)}}
    first = snapshot(live)
    live["a"]["w"] += 1
    assert first["a"]["w"].tolist() == [1, 1, 1]
    assert snapshot(live, first)["a"]["w"] is first["a"]["w"]
    assert first["a"]["w"].tolist() == [2, 2, 2]


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16])
def test_a_snapshot_keeps_any_tensor_through_a_file(shape, dtype):
    live = torch.ones(shape, dtype=dtype)
    file = io.BytesIO()
    torch.save(snapshot(live), file)
    file.seek(0)
    torch.testing.assert_close(torch.load(file), live)


@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
def test_one_bad_number_anywhere_is_found(value):
    assert is_finite([{"a": torch.ones(2)}])
    assert not is_finite([{"a": torch.tensor([1, float(value), 2])}])
