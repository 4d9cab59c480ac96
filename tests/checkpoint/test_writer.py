import threading

import pytest

from deepspeech_app.checkpoint.writer import BackgroundWriter


def test_while_a_write_is_slow_only_the_newest_job_waits_and_memory_is_reused():
    started, release, written, spares = threading.Event(), threading.Event(), [], []
    writer = BackgroundWriter(lambda job: (started.set(), release.wait(), written.append(job)))
    for job in "abcd":
        writer.submit(lambda spare, job=job: spares.append(spare) or job)
        started.wait()
    release.set()
    writer.wait()
    assert written == ["a", "d"]
    assert spares == [None, None, "b", "c"]


def test_a_failure_reaches_the_caller():
    writer = BackgroundWriter(lambda job: 1 / 0)
    writer.submit(lambda spare: "a")
    with pytest.raises(ZeroDivisionError):
        writer.wait()
