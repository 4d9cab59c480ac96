"""The commands and the code in the README and the docs, run as they stand there."""

import csv
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from deepspeech_app.cli.parsing.commands import COMMANDS, all_keys
from scripts import make_reference
from tests.end_to_end.test_basecall import simulate
from tests.support import runs, tones
from tests.support.encoders import save_encoder
from tests.support.loopback import wait_until
from tests.support.processes import ROOT, Process, run
from tests.support.proxy import BUCKET

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Only the size is changed, and what would reach another machine.
SHORTER = ["training.max_steps=1", "data.max_clips=8"]
PROGRAM = r"(?:python train\.py|deepspeech-app |torchrun .*? train\.py)"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    """Our own part of each shell line; other tests put it under torchrun, or behind a pipe."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if match := re.search(rf"({PROGRAM})(.*?)(?:;|  #|$)", line):
            yield ["train"] * ("train.py" in match[1]) + shlex.split(match[2])


@pytest.fixture
def users_files(corpus, uninterrupted):
    """What the pages suppose that the reader has."""
    shutil.copytree(corpus, "recordings")
    shutil.copy(corpus / "val0.wav", "clip.wav")
    rows = runs.read_lines(corpus / "train.jsonl")
    with open("recordings/list.csv", "w") as file:
        csv.writer(file).writerows(
            [("File", "Text"), *((r["audio_filepath"], r["text"]) for r in rows)]
        )
    for target in ("data/mine", "data/an4"):
        run("prepare", "corpus=manifest", "source=recordings/list.csv", f"target={target}")
    simulate("data/chunks", 40)
    simulate("data/test_chunks", 5)
    Path("read.npy").write_bytes(Path("data/chunks/chunks.npy").read_bytes())


@pytest.mark.usefixtures("users_files")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(commands(page))], ids=lambda p: p.name
)
@pytest.mark.slow
def test_a_pages_commands_and_code_work(page, uninterrupted, cloud, request):
    if page.name in ("inference.md", "language-models.md", "export.md", "server.md", "python.md"):
        shutil.copytree(uninterrupted(), "runs/mine")
        shutil.copytree(uninterrupted("model=unidirectional"), "runs/live")
    hooks = []
    if page.name == "archives.md":  # a model of one step would hear nothing
        hooks.append(tones.install)
        tones.archive("transcribed/story.wav", "untranscribed/market.wav", count=16)
    scripts = blocks(page, "python")
    for script in scripts:
        if name := re.match(r"# (\w+\.py)", script):
            Path(name[1]).write_text(script)
    for words in commands(page):
        words = [word.replace("my-bucket", BUCKET) for word in words]
        if "corpus=an4" in words:
            words.append(f"source={request.getfixturevalue('real_data')}/an4")
        if words[0] == "train" and "+debug=dry_run" not in words:
            words += SHORTER + ["hydra.sweeper.n_trials=2"] * ("+search=optuna" in words)
        if "+experiment=few_hours" in words:
            save_encoder("whisper", Path("encoder"))
            words.append("model.encoder=encoder")
        if words[0] == "serve":
            server = Process(*words, "port=0")
            wait_until(lambda server=server: "Listening" in server.err or server.code)
            server.send(signal.SIGTERM)
            server.wait(143)
        else:
            run(*words, hooks=hooks)
    for script in scripts:
        subprocess.run([sys.executable, "-c", script], check=True)


def test_every_key_in_the_manual_exists():
    known = {key.name for command in COMMANDS.values() for key in all_keys(command)}
    groups = "|".join({name.partition(".")[0] for name in known if "." in name})
    for page in PAGES:
        named = set(re.findall(rf"`((?:{groups})\.[a-z_.]+)[`=]", page.read_text()))
        assert (
            named - {"data.train_path", "data.text", "data.spect", "data.augmentation"} <= known
        ), page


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
