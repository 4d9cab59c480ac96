"""The Colab notebook, in a real kernel, with a stand-in for Colab's own module."""

import shutil
import zipfile
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import DeadKernelError

from tests.support import runs
from tests.support.encoders import save_encoder
from tests.support.processes import ROOT

AS_ON_COLAB = """
import sys, warnings
from unittest.mock import Mock
from tests.support import faults
sys.modules["google.colab"] = Mock()
warnings.filterwarnings("ignore", "IProgress not found")  # Colab has the widgets that tqdm wants
RECORDINGS, WORK, LANGUAGE = "My Drive/my clips", "My Drive/work (new)", "K'iche', west"
settings |= {"model.encoder": "encoder", "training.epochs": 2, "data.batch_seconds": 4}
"""
DISCONNECT = "faults.signal_at(faults.STEP, 14)"  # in the second epoch


def execute(more=""):
    """Run all cells. Gives the text that they print, their outputs, and the progress bars."""
    notebook = nbformat.read(ROOT / "examples/colab.ipynb", as_version=4)
    notebook.cells[1].source += AS_ON_COLAB + more
    notebook.cells.append(nbformat.v4.new_code_cell("print(files.download.call_args)"))
    updates = []

    class Client(NotebookClient):
        def process_message(self, message, *rest):
            if message["msg_type"] == "update_display_data":
                updates.append(message["content"]["data"].get("text/html", ""))
            return super().process_message(message, *rest)

    Client(notebook, timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return "".join(output.get("text", "") for output in outputs), outputs, updates


@pytest.mark.slow
def test_it_resumes_after_a_disconnect_and_ends_with_a_download(corpus, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(Path.cwd()))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    save_encoder("w2v-bert", Path("encoder"))
    (folder := Path("My Drive/my clips")).mkdir(parents=True)
    for row in runs.read_lines(corpus / "train.jsonl"):
        clip = Path(shutil.copy(corpus / row["audio_filepath"], folder))
        clip.with_suffix(".txt").write_text(row["text"])

    with pytest.raises(DeadKernelError):
        execute(DISCONNECT)
    text, outputs, updates = execute()
    assert "Resuming  step" in text
    assert "Epoch 1/2" not in text
    assert "Epoch 2/2" in text
    assert any("<progress value=" in page and "epoch 2/2" in page for page in updates)
    assert [output for output in outputs if output.get("name") == "stderr"] == []
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert "recogniser.zip" in text
    with zipfile.ZipFile("recogniser.zip") as archive:
        assert {"model.onnx", "tokens.txt"} <= set(archive.namelist())
        assert "for K'iche', west" in archive.read("README.md").decode()
