import subprocess
import sys

import pytest

CLIENTS = {"google.cloud.storage", "boto3", "deepspeech_app.storage.s3"}


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("storage.outputs", {*CLIENTS, "numpy"}),
        ("audio.source", CLIENTS),
        ("text.alphabet", {"deepspeech_app.text.g2p"}),
    ],
)
def test_what_is_not_used_is_not_loaded(module, unwanted):
    code = f"import sys, deepspeech_app.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert unwanted.isdisjoint(loaded)
