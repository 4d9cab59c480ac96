"""Running the program in real processes. They fork from one that has imported torch already."""

import gc
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from tests.support.loopback import free_port, stay_on_loopback

ROOT = Path(__file__).parents[2]

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "deepspeech_app.launch.train",
        "deepspeech_app.cli.parsing.hydra_app",
        "deepspeech_app.storage.gcs",
        "deepspeech_app.cli.train",
        "deepspeech_app.compiled",
        "boto3",
        "torch._dynamo",
        "hydra_plugins.hydra_joblib_launcher.joblib_launcher",
        "hydra_plugins.hydra_optuna_sweeper.optuna_sweeper",
        "hydra_plugins.hydra_submitit_launcher.submitit_launcher",
        "transformers.models.whisper.modeling_whisper",
        "transformers.models.wav2vec2.modeling_wav2vec2",
    ]
)
running = []


def _child(arguments, folder, environment, hooks, out, err):
    from deepspeech_app.cli.main import main
    from deepspeech_app.tracking import plots

    gc.freeze()  # or each process would scan, and so copy, all that was preloaded
    os.environ.clear()
    os.environ.update(environment)
    stay_on_loopback()
    os.chdir(folder)
    for path, descriptor in ((out, 1), (err, 2)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.argv = ["deepspeech-app"]
    if "DRAW_CURVES" not in environment:  # drawing takes a quarter of a tiny run's time
        plots.draw_curves = lambda history: b""
    for hook in hooks:
        hook()
    main(arguments)


class Process:
    """`hooks` run in the new process first; see faults.py."""

    def __init__(self, *arguments, env=None, hooks=()):
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = (Path(self._folder.name, name) for name in ("out", "err"))
        self._out.touch()
        self._err.touch()
        details = (os.getcwd(), os.environ | (env or {}), hooks, self._out, self._err)
        self._process = _context.Process(target=_child, args=([*map(str, arguments)], *details))
        self._process.start()
        running.append(self)

    @property
    def code(self):
        return self._process.exitcode

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def send(self, number):
        if self.code is None:
            os.kill(self._process.pid, number)

    def wait(self, code=0, seconds=180):
        """With `code=None`, any ending will do."""
        self._process.join(seconds)
        assert self.code is not None, f"still running:\n{self.err}"
        assert code in (None, self.code), f"exit code {self.code}:\n{self.err}"
        assert "Traceback" not in self.err, self.err
        return self

    def end(self):
        self._process.kill()
        self._process.join()
        self._folder.cleanup()


def run(*arguments, code=0, **options):
    return Process(*arguments, **options).wait(code)


def start_ranks(size, *arguments, hooks=None):
    """One process for each rank, with the variables that torchrun sets. `hooks` is by rank."""
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(size)}
    return [
        Process(*arguments, env=group | {"RANK": str(rank)}, hooks=(hooks or {}).get(rank, ()))
        for rank in range(size)
    ]
