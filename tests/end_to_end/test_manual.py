"""The commands and the code in the README and the docs, run as they stand there.

A `sh` or `bash` block holds commands. In a `console` block they follow `$ `, and the other lines
are their output, which the real output must match in all but its numbers. `...` stands for any
text, and `^C` for a Ctrl-C.
"""

import csv
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import requests
from pympi import Elan

from deepspeech_app.cli.parsing.commands import COMMANDS, all_keys
from scripts import make_reference
from tests.end_to_end.test_basecall import save_pod5, simulate
from tests.end_to_end.test_doctor import fork_trials
from tests.support import faults, runs, tones
from tests.support.encoders import TOKENS, save_encoder, save_multilingual
from tests.support.loopback import wait_until
from tests.support.processes import ROOT, Process, run
from tests.support.proxy import BUCKET

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Only the size is changed, and what would reach another machine.
SHORTER = ["training.max_steps=1", "data.max_clips=8"]
SMALLER = ["model.hidden_size=16", "model.conv_channels=[4,4]", "data.batch_seconds=3.5"]
# Our own part of a line. Other tests put it under torchrun, or behind a pipe.
OUR_COMMAND = re.compile(r"(python train\.py|deepspeech-app |torchrun .*? train\.py)(.*)")
# Any other line must start with one of these patterns, each of which has its reason.
NOT_RUN = {
    r"deepspeech-app doctor training\.device=cuda": "it needs a GPU",
    r"python -m benchmarks\.gpu": "test_gpu_check.py runs it on a CPU",
    r"python3 -m venv|pip install": "it downloads packages",
    r"make test|python -m (pytest|scripts|tests)": "it is for developers",
    r"while |echo |done$|\(exit": "test_deploy.py runs the shell loop",
    r"(RANKS=2 )?sbatch ": "it needs Slurm, for which test_deploy.py has a stand-in",
    r"cp deploy/|systemctl |sky |docker |kubectl ": "it needs root, a cloud or a cluster",
    r"curl |tensorboard ": "it is another program, which reads what other tests check",
}
PAGES_WITH_A_MODEL = ("inference.md", "language-models.md", "export.md", "server.md", "python.md")


@dataclass
class Example:
    """A shell line, and the output that the page shows for it."""

    line: str
    shown: list[str] = field(default_factory=list)

    @property
    def is_skipped(self):
        return any(re.match(pattern, self.line) for pattern in NOT_RUN)

    @property
    def variables(self):
        return dict(re.findall(r"\b([A-Z_]+)=(\S+) ", self.line))

    @property
    def words(self):
        program, rest = OUR_COMMAND.search(self.line).groups()
        words = shlex.split(rest, comments=True)
        return ["train", *words] if "train.py" in program else words


def blocks(page, language):
    return re.findall(rf"```({language})\n(.*?)```", page.read_text(), re.DOTALL)


def examples(page):
    found = []
    for language, block in blocks(page, "sh|bash|console"):
        for line in block.replace("\\\n", "").splitlines():
            if language != "console" or line.startswith("$ "):
                found.append(Example(line.removeprefix("$ ").strip()))
            else:
                found[-1].shown.append(line)
    return found


def runnable(page):
    return [example for example in examples(page) if not example.is_skipped]


def shape(line):
    """A line of output, without what depends on the data or the machine."""
    line = " ".join(line.split())
    line = re.sub(r"(?<=-)[0-9a-f]{8}\b", "0", line)  # the hash in a run's name
    line = re.sub(r"\d+([.:/]\d+)*(e[-+]\d+)?", "0", line)
    line = re.sub(r"0 h\b", "0 min", line)
    line = re.sub(r"(?<=[a-z])s\b", "", line)  # plurals
    return re.sub(r"^(Alphabet \(0\):).*", r"\1", line)


def missing_lines(shown, output):
    """The lines of `shown` that have the shape of no line in `output`."""
    shapes = [shape(line) for line in output.splitlines()]
    missing = []
    for line in shown:
        pattern = ".*".join(re.escape(part.strip()) for part in shape(line).split("..."))
        if line != "^C" and not any(re.fullmatch(pattern, each) for each in shapes):
            missing.append(line)
    return missing


@pytest.fixture(scope="session")
def published_models(tmp_path_factory):
    """Tiny models in folders that are named as on the hub, which a folder takes the place of."""
    root = tmp_path_factory.mktemp("published")
    save_encoder("w2v-bert", root / "facebook/w2v-bert-2.0")
    save_encoder("wav2vec2", root / "facebook/wav2vec2-base-960h")
    vocabularies = {"eng": TOKENS, "tur": TOKENS[:-1]}
    save_multilingual(root / "facebook/mms-1b-all", vocabularies, target_lang="eng")
    return root


@pytest.fixture
def users_files(corpus, published_models, tmp_path, monkeypatch):
    """What the pages suppose that the reader has."""
    shutil.copytree(published_models, ".", dirs_exist_ok=True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))

    shutil.copytree(corpus, "recordings")
    shutil.copy(corpus / "val0.wav", "clip.wav")
    rows = runs.read_lines(corpus / "train.jsonl")
    with open("recordings/list.csv", "w") as file:
        table = csv.writer(file)
        table.writerow(["File", "Text", "Speaker"])
        for number, row in enumerate(rows):
            table.writerow([row["audio_filepath"], row["text"], f"voice {number % 8}"])
    for target in ("data/mine", "data/an4"):
        run("prepare", "corpus=manifest", "source=recordings/list.csv", f"target={target}")
    save_fieldwork(Path("fieldwork"))
    Path("stories.txt").write_text("one two three\nnine eight\n")

    simulate("data/chunks", 40)
    simulate("data/test_chunks", 5)
    shutil.copy("data/chunks/chunks.npy", "read.npy")
    save_pod5("reads.pod5", np.random.default_rng(0).normal(500, 80, 600))


def save_fieldwork(folder):
    """A recording, and an ELAN file with the tier `tx`."""
    folder.mkdir()
    texts = tones.sentences(6)
    times = tones.record(folder / "story.wav", texts)
    eaf = Elan.Eaf()
    eaf.add_tier("tx")
    for text, (start, end) in zip(texts, times, strict=True):
        eaf.add_annotation("tx", int(1000 * start), int(1000 * end), text)
    eaf.to_file(str(folder / "story.eaf"))


def made_small(words):
    """The command at a size that suits a test, with nothing to download."""
    words = [word.replace("my-bucket", BUCKET) for word in words]
    if "corpus=an4" in words:
        if real_data := os.environ.get("DEEPSPEECH_TEST_DATA"):
            words.append(f"source={real_data}/an4")
        else:
            words[words.index("corpus=an4")] = "corpus=manifest"
            words.append("source=recordings/list.csv")
    if "training.minutes=60" in words:
        words[words.index("training.minutes=60")] = "training.minutes=0.5"
    elif words[0] == "train" and "+debug=dry_run" not in words:
        words += SHORTER
    if "+search=optuna" in words:
        words.append("hydra.sweeper.n_trials=2")
    if words[0] == "doctor":
        words += SMALLER
    return words


def accept_a_row(server):
    """As the user does on the page."""
    [address] = wait_until(lambda: re.findall(r"Open (http\S+)", server.err))
    row = requests.get(f"{address}rows").json()["rows"][0]
    requests.post(f"{address}rows/{row['id']}", json=row | {"state": "checked"})
    requests.post(f"{address}finish", json={})
    return server.wait()


def output_of(example, hooks):
    """Run the example, and give all that it prints."""
    words = made_small(example.words)
    if words[0] == "serve":
        process = Process(*words, "port=0")
        wait_until(lambda: "Listening" in process.err or process.code)
        process.send(signal.SIGTERM)
        process.wait(143)
    elif words[0] == "correct":
        process = accept_a_row(Process(*words, "port=0", hooks=hooks))
    elif words[0] == "doctor":
        process = run(*words, hooks=[fork_trials])
    elif "^C" in example.shown:
        ctrl_c = partial(faults.signal_at, faults.STEP, 1, signal.SIGINT)
        process = run(*words, hooks=[ctrl_c], code=130)
    else:
        process = run(*words, hooks=hooks, env=example.variables)
    return process.out + process.err


@pytest.mark.usefixtures("users_files", "cloud")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if runnable(page) or blocks(page, "python")],
    ids=lambda page: page.name,
)
@pytest.mark.slow
def test_a_pages_commands_and_code_work(page, uninterrupted):
    if page.name in PAGES_WITH_A_MODEL:
        shutil.copytree(uninterrupted(), "runs/mine")
        shutil.copytree(uninterrupted("model=unidirectional"), "runs/live")
    hooks = []
    if page.name == "archives.md":  # a model of one step would hear nothing
        hooks.append(tones.install)
        tones.archive("transcribed/story.wav", "untranscribed/market.wav", count=16)
    scripts = [script for _, script in blocks(page, "python")]
    for script in scripts:
        if name := re.match(r"# (\w+\.py)", script):
            Path(name[1]).write_text(script)

    for example in runnable(page):
        output = output_of(example, hooks)
        assert not missing_lines(example.shown, output), f"{example.line}\n{output}"
    for script in scripts:
        subprocess.run([sys.executable, "-c", script], check=True)


def test_every_command_is_run_or_has_a_reason_not_to_be():
    for page in PAGES:
        for example in runnable(page):
            assert OUR_COMMAND.search(example.line), (page, example.line)


def test_shown_output_may_differ_in_its_numbers_but_not_in_its_words():
    shown = ["Data   12 clips (5.3 h) ...", "...", "WER 3.50%", "CER 1.25%"]
    output = "Data 1 clip (0.1 min) to train on\nWER 100.00%\nCER: 1.25%"
    assert missing_lines(shown, output) == ["CER 1.25%"]


def test_every_key_in_the_manual_exists():
    known = {key.name for command in COMMANDS.values() for key in all_keys(command)}
    groups = "|".join({name.partition(".")[0] for name in known if "." in name})
    for page in PAGES:
        named = set(re.findall(rf"`((?:{groups})\.[a-z_.]+)[`=]", page.read_text()))
        named -= {"model.onnx", "lm.arpa"}  # files
        named -= {"data.train_path", "data.text", "data.spect", "data.augmentation"}
        assert named <= known, page


def test_every_link_in_the_manual_leads_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (name or page.name)
            assert target.exists(), (page, name)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
                assert anchor in anchors, (page, name, anchor)


def test_the_reference_is_up_to_date():
    assert make_reference.PAGE.read_text() == make_reference.reference()
