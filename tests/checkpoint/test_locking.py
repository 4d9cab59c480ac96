import os
from pathlib import Path

import pytest

from deepspeech_app.checkpoint import locking
from deepspeech_app.checkpoint.locking import is_locked, lock_folder


def test_only_the_folders_that_the_lock_made_are_removed_and_only_if_empty():
    Path("mine").mkdir()
    with pytest.raises(ZeroDivisionError), lock_folder(Path("mine/runs/a"), 0):
        raise ZeroDivisionError
    assert os.listdir("mine") == []
    with lock_folder(Path("mine"), 0):
        assert os.listdir("mine") == [".lock"]
    assert os.listdir("mine") == []
    with lock_folder(Path("mine/runs/a"), 0):
        Path("mine/runs/a/config.yaml").touch()
    assert os.listdir("mine/runs/a") == ["config.yaml"]
    assert not is_locked(Path("mine/runs/a"))


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_lock_on_a_file_that_the_last_launch_removed_does_not_count(monkeypatch, is_replaced):
    path = Path("run/.lock")
    is_on_the_path = []

    def lock_as_another_launch_ends(descriptor):
        if not is_on_the_path:
            path.unlink()
            if is_replaced:
                path.touch()
            else:
                path.parent.rmdir()
        is_on_the_path.append(os.fstat(descriptor).st_nlink == 1)

    monkeypatch.setattr(locking, "try_lock", lock_as_another_launch_ends)
    with lock_folder(path.parent, 10):
        assert is_on_the_path == [False, True]
