"""Reading run folders, with torch and json alone."""

import json
from pathlib import Path

import torch

_CLOCK_FIELDS = ("seconds", "wait_seconds")


def checkpoints(folder):
    return sorted(Path(folder).glob("deepspeech_checkpoint_*.pth"))


def newest(folder):
    return torch.load(checkpoints(folder)[-1], weights_only=True)


def best(folder):
    return torch.load(Path(folder, "deepspeech_final.pth"), weights_only=True)


def result(folder):
    return json.loads(Path(folder, "result.json").read_text())


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def events(folder, kind=None):
    rows = read_lines(Path(folder, "metrics.jsonl"))
    return [row for row in rows if kind in (None, row["event"])]


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_same_run(folder, reference):
    """Weights, statistics, optimizer, scaler, best model, result and history, bit for bit."""
    for part in ("state_dict", "optimizer", "scaler"):
        assert_identical(newest(folder)[part], newest(reference)[part])
    assert_identical(best(folder)["state_dict"], best(reference)["state_dict"])
    assert result(folder) == result(reference)
    histories = [
        [{k: v for k, v in row.items() if k not in _CLOCK_FIELDS} for row in events(path)]
        for path in (folder, reference)
    ]
    assert histories[0] == histories[1]


def flip_byte(path, position=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if position is None else position] ^= 1
    path.write_bytes(data)
