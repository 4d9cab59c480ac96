import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import runs
from tests.support.loopback import free_port, is_listening, wait_until
from tests.support.processes import ROOT
from tests.support.proxy import BUCKET

SETTINGS = ("training.micro_batches=2", "training.epochs=20")


@pytest.fixture
def start_agent(tiny, cloud):
    """Each agent has its own local folder, as on machines with no shared disk."""
    port, agents = free_port(), []

    def start():
        command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=1:2"]
        command += ["--nproc-per-node=1", "--max-restarts=100", "--rdzv-backend=c10d"]
        command += [f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=test", "--local-addr=127.0.0.1"]
        timings = "last_call_timeout=2,keep_alive_interval=1,keep_alive_max_attempt=5"
        command += [f"--rdzv-conf={timings},is_host={not agents}"]
        command += [ROOT / "tests/support/worker.py", *tiny, *SETTINGS, "checkpointing=gcs"]
        command += [
            f"checkpointing.gcs_bucket={BUCKET}",
            f"checkpointing.save_folder={len(agents)}",
        ]
        command += [f"checkpointing.gcs_save_folder={cloud.folder}"]
        with open(f"agent{len(agents)}.log", "w") as log:
            environment = os.environ | {"PYTHONPATH": str(ROOT)}
            agents.append(subprocess.Popen(command, env=environment, stderr=log))
        wait_until(lambda: is_listening(port))
        return agents[-1]

    yield start
    for agent in agents:
        agent.terminate()
        agent.wait()


def seen():
    return runs.read_lines("seen") if Path("seen").exists() else []


def new_workers(size):
    """Wait until `size` processes that are new have each taken some steps, and give their pids."""
    old = {row[3] for row in seen()}

    def settled():
        pids = [row[3] for row in seen() if row[3] not in old and row[2] == size]
        busy = sorted(pid for pid in set(pids) if pids.count(pid) >= 3)
        return len(busy) >= size and busy[-size:]

    return wait_until(settled, seconds=180)


@pytest.mark.slow
def test_a_run_outlives_a_killed_worker_a_lost_node_and_a_new_one(
    start_agent, cloud, uninterrupted
):
    Path("slow").touch()
    host, second = start_agent(), start_agent()
    os.kill(new_workers(2)[0], signal.SIGKILL)
    new_workers(2)
    second.terminate()
    new_workers(1)
    third = start_agent()
    new_workers(2)
    Path("slow").unlink()
    assert (host.wait(180), third.wait(180)) == (0, 0)

    # Steps that a kill undid were taken again, with the same utterances.
    steps = {}
    for step, epoch, _, _, indices in seen():
        steps.setdefault((epoch, step), set()).update(indices)
    for epoch in range(20):
        in_epoch = [i for key, indices in steps.items() if key[0] == epoch for i in indices]
        assert sorted(in_epoch) == list(range(24))
    runs.assert_same_run(cloud.copy_folder("copy"), uninterrupted(*SETTINGS))
