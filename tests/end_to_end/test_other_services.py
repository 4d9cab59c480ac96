"""Whole runs on services that differ from Amazon's S3."""

import signal
from functools import partial

import pytest

from tests.support import faults, runs
from tests.support.processes import run

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("cloud", ["s3"], indirect=True)]

HABITS = {
    "ceph": {"etag_spellings": ["bare"], "has_md5_etags": False},
    "b2": {"missing_headers": ["if-match", "if-none-match"]},
}


@pytest.mark.parametrize("service", HABITS)
def test_a_run_stops_resumes_and_ends(tiny, uninterrupted, cloud, service):
    vars(cloud).update(HABITS[service])
    stop = partial(faults.signal_at, faults.STEP, 14, signal.SIGTERM)
    run(*tiny, *cloud.arguments(), hooks=[stop], code=143)
    run(*tiny, *cloud.arguments())
    runs.assert_same_run(cloud.copy_folder("copy"), uninterrupted())


def test_a_run_whose_preconditions_never_hold_ends_with_an_error(tiny, cloud):
    cloud.etag_spellings = []
    assert "precondition keeps failing" in run(*tiny, *cloud.arguments(), code=1).err
