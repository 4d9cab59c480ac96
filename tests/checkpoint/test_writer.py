import threading

import pytest

from deepspeech_app.checkpoint.writer import BackgroundWriter


def test_while_a_write_is_slow_only_the_newest_job_waits_and_memory_is_reused():
    started, release, written, spares = threading.Event(), threading.Event(), [], []
    writer = BackgroundWriter(lambda job, _: (started.set(), release.wait(), written.append(job)))
    for job in "abcd":
        writer.submit(lambda spare, job=job: spares.append(spare) or job)
        started.wait()
    release.set()
    writer.wait()
    assert written == ["a", "d"]
    assert spares == [None, None, "b", "c"]


def test_a_failure_reaches_the_caller():
    writer = BackgroundWriter(lambda job, _: 1 / 0)
    writer.submit(lambda spare: "a")
    with pytest.raises(ZeroDivisionError):
        writer.wait()


def test_a_job_that_goes_first_overtakes_a_slow_write_which_then_changes_nothing():
    started, release, ended, written = threading.Event(), threading.Event(), threading.Event(), []

    def write(job, guard):
        try:
            if job == "slow":
                started.set()
                release.wait()
            guard()
            written.append(job)
        finally:
            job == "slow" and ended.set()

    writer = BackgroundWriter(write)
    writer.submit(lambda spare: "slow")
    started.wait()
    writer.submit(lambda spare: "urgent", goes_first=True)
    assert writer.wait()
    release.set()
    ended.wait()
    assert written == ["urgent"]
