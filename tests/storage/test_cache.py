import io
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.storage.cache import BoundedCache


def size(folder):
    return sum(path.stat().st_size for path in Path(folder).glob("*.cached"))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 1200)), max_size=30))
def test_the_limit_holds_and_an_entry_that_fits_is_kept(entries):
    with tempfile.TemporaryDirectory() as folder:
        for key, length in entries:
            cache, data = BoundedCache(Path(folder), 1000), os.urandom(length)
            with suppress(OSError):
                cache.add(bytes([key]), io.BytesIO(data))
            assert size(folder) <= 1000
            if length <= 1000:
                with cache.open(bytes([key])) as file:
                    assert file.read() == data


def test_writers_share_one_limit():
    def add(number):
        BoundedCache(Path("cache"), 5000).add(b"%d" % number, io.BytesIO(bytes(300)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(200)))
    assert 4000 < size("cache") <= 5000


def test_the_entry_that_was_used_longest_ago_goes_first():
    cache = BoundedCache(Path("cache"), 1000)
    for key in (b"a", b"b"):
        cache.add(key, io.BytesIO(bytes(400)))
    for path in Path("cache").glob("*.cached"):
        os.utime(path, (1, 1))
    cache.open(b"a").close()
    cache.add(b"c", io.BytesIO(bytes(400)))
    assert cache.open(b"b") is None
    cache.open(b"a").close()
