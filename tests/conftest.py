"""Only pytest and the core are imported here, so that test_cuda.py runs on a bare GPU image."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.loopback import stay_on_loopback

stay_on_loopback()
os.environ["OMP_NUM_THREADS"] = "1"  # before torch is imported: tests run side by side
# The tests compare bits with a CPU's. test_cuda.py alone gets the GPUs back.
os.environ.setdefault("GPUS_TO_TEST_ON", os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
os.environ["CUDA_VISIBLE_DEVICES"] = ""

os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))  # keeps downloads
os.environ["WANDB_MODE"] = "offline"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["XDG_CACHE_HOME"] = (_cache := tempfile.TemporaryDirectory()).name

import numpy as np  # noqa: E402
import soundfile  # noqa: E402

from deepspeech_app.corpora import DEMO  # noqa: E402
from deepspeech_app.errors import count_hidden_warnings  # noqa: E402
from deepspeech_app.storage import files  # noqa: E402
from tests.support import processes, runs  # noqa: E402

if find_spec("hypothesis"):
    from hypothesis import settings

    settings.register_profile(
        "quick", derandomize=True, max_examples=60, deadline=None, database=None
    )
    settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    count_hidden_warnings()  # as at the end of a command
    while processes.running:
        processes.running.pop().end()


@pytest.fixture(scope="session")
def real_data():
    if "DEEPSPEECH_TEST_DATA" not in os.environ:
        pytest.skip("DEEPSPEECH_TEST_DATA does not name a folder of real speech")
    return Path(os.environ["DEEPSPEECH_TEST_DATA"])


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """24 training and 5 validation clips of the demo corpus, as wav files, and some noise."""
    folder = tmp_path_factory.mktemp("corpus")
    for split, count in (("train", 24), ("val", 5)):
        rows = runs.read_lines(DEMO / f"{split}.jsonl")[:count]
        for number, row in enumerate(rows):
            samples, rate = soundfile.read(DEMO / row["audio_filepath"])
            row["audio_filepath"] = f"{split}{number}.wav"
            soundfile.write(folder / row["audio_filepath"], samples, rate)
        runs.write_lines(folder / f"{split}.jsonl", rows)
    (folder / "noise").mkdir()
    hiss = np.random.default_rng(0).normal(0, 0.1, 40_000)
    soundfile.write(folder / "noise/hiss.wav", hiss, 16_000)
    return folder


@pytest.fixture
def own_corpus(corpus, tmp_path):
    """A copy to tamper with, and the arguments that choose it."""
    folder = shutil.copytree(corpus, tmp_path / "own")
    return folder, [f"data.{split}_manifest={folder}/{split}.jsonl" for split in ("train", "val")]


@pytest.fixture(scope="session")
def tiny(corpus):
    """Three epochs of ten steps, with workers, dropout and all augmentation but padding."""
    return [
        "train",
        f"data.train_manifest={corpus}/train.jsonl",
        f"data.val_manifest={corpus}/val.jsonl",
        f"data.augmentation.noise_dir={corpus}/noise",
        "data.augmentation.pad_prob=0",
        "data.batch_seconds=3.5",
        "data.num_workers=2",
        "model.hidden_size=16",
        "model.hidden_layers=2",
        "model.conv_channels=[4,4]",
        "training.epochs=3",
        "visualization.log_every=1",
        "checkpointing.save_folder=run",
    ]


@pytest.fixture
def pretrained(tiny, monkeypatch, tmp_path):
    """`pretrained(family)` is `tiny` on a new tiny encoder, with an empty cache."""
    from tests.support.encoders import save_encoder  # it imports transformers

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def command(family="whisper"):
        save_encoder(family, Path("encoder"))
        others = [word for word in tiny if not word.startswith("model.")]
        model = ["model=pretrained", "model.encoder=encoder"]
        return [*others, *model, "data.augmentation.pad_prob=0.2"]

    return command


@pytest.fixture(scope="session")
def uninterrupted(tiny, tmp_path_factory):
    """`uninterrupted(*overrides)` is the folder of a run that nothing disturbed."""
    folders = {}

    def folder_of(*overrides):
        if overrides not in folders:
            folder = tmp_path_factory.mktemp("uninterrupted")
            processes.run(*tiny, *overrides, f"checkpointing.save_folder={folder}")
            folders[overrides] = folder
        return folders[overrides]

    return folder_of


@pytest.fixture(scope="session")
def _gcs_emulator():
    from tests.support import gcs

    with gcs.emulator() as port:
        yield port


@pytest.fixture(scope="session")
def _s3_emulator():
    from tests.support import s3

    with s3.emulator() as port:
        yield port


@pytest.fixture
def open_cloud(request, monkeypatch):
    """`open_cloud(kind)` is the proxy of a bucket, to which this test's clients now connect."""
    from tests.support import gcs, s3

    def start(kind):
        port = request.getfixturevalue("_gcs_emulator" if kind == "gcs" else "_s3_emulator")
        proxy = {"gcs": gcs.GcsProxy, "s3": s3.S3Proxy, "oss": s3.OssProxy}[kind](port)
        for name, value in proxy.environment.items():
            monkeypatch.setenv(name, value)
        files.configure()  # forgets the clients of an earlier proxy
        return stack.enter_context(proxy)

    with ExitStack() as stack:
        yield start


@pytest.fixture
def cloud(request, open_cloud):
    """It is GCS, unless the test's parameter names s3 or oss."""
    return open_cloud(getattr(request, "param", "gcs"))


@pytest.fixture(scope="session")
def hub_model():
    """`hub_model(name)` is its folder. Another process downloads it: ours stays on loopback."""

    def download(name):
        code = "import sys, huggingface_hub as hub\n"
        code += "print([hub.hf_hub_download(sys.argv[1], file) for file in sys.argv[2:]][0])"
        files = ["model.safetensors", "config.json", "preprocessor_config.json"]
        files += ["vocab.json", "tokenizer_config.json"]
        command = [sys.executable, "-c", code, name, *files]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            pytest.skip(f"{name} cannot be downloaded: {done.stderr.splitlines()[-1]}")
        return str(Path(done.stdout.strip()).parent)

    return download
