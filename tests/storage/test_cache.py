import io
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from deepspeech_app.storage.cache import Cache

WARNING = "%s takes no more: %s"


def cache_of(max_bytes, folder="cache", warning=WARNING, **options):
    return Cache("test", max_bytes / 1e9, warning, folder, **options)


def size(folder="cache"):
    return sum(path.stat().st_size for path in Path(folder).glob("*.cached"))


def is_fetched(cache, key, data):
    """Ask for a file, which must come with the right content either way."""
    fetched = []

    def fetch():
        fetched.append(key)
        return io.BytesIO(data)

    with cache.file(key, fetch, lambda file: file.read() == data) as file:
        assert file.read() == data
    return bool(fetched)


def misses(cache, *numbers):
    """Ask for arrays of 1000 bytes, and give the numbers of those that had to be made."""
    made = []
    for number in numbers:
        expected = np.full(500, number, np.float16)
        [found] = cache.arrays(b"%d" % number, lambda n=number, x=expected: made.append(n) or [x])
        np.testing.assert_array_equal(found, expected)
    return made


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 1200)), max_size=30))
def test_the_limit_holds_and_an_entry_that_fits_is_kept(entries):
    with tempfile.TemporaryDirectory() as folder:
        for key, length in entries:
            cache, data = cache_of(1000.5, folder), os.urandom(length)
            is_fetched(cache, bytes([key]), data)
            assert size(folder) <= 1000
            assert is_fetched(cache, bytes([key]), data) == (length > 1000)


def test_writers_share_one_limit():
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: is_fetched(cache_of(5000), b"%d" % n, bytes(300)), range(200)))
    assert 4000 < size() <= 5000


def test_the_entry_that_was_used_longest_ago_goes_first():
    cache, data = cache_of(1000), bytes(400)
    for key in (b"a", b"b"):
        is_fetched(cache, key, data)
    for path in Path("cache").glob("*.cached"):
        os.utime(path, (1, 1))
    assert not is_fetched(cache, b"a", data)
    assert is_fetched(cache, b"c", data)
    assert not is_fetched(cache, b"a", data)
    assert is_fetched(cache, b"b", data)


def test_arrays_are_made_once_for_each_key():
    assert misses(cache_of(1e6), 1, 2, 1) == [1, 2]
    assert misses(cache_of(1e6), 2, 3) == [3]


SHAPES = arrays.array_shapes(min_dims=0, min_side=0)


@given(st.lists(arrays.arrays(st.sampled_from(["f2", "f8", "i4", "?"]), SHAPES), max_size=3))
def test_a_hit_equals_a_miss_bit_for_bit(made):
    with tempfile.TemporaryDirectory() as folder:
        cache_of(1e6, folder).arrays(b"key", lambda: made)
        found = cache_of(1e6, folder).find(b"key")
    for hit, miss in zip(found, made, strict=True):
        assert (hit.dtype, hit.shape, hit.tobytes()) == (miss.dtype, miss.shape, miss.tobytes())
        assert hit.flags.writeable  # or else numba would compile its functions again


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:500],
        lambda data: data[:-1] + b"\xff",
        lambda data: data.replace(b"<f2", b"<i2"),
        lambda data: bytes(len(data)),
        lambda _: b"0",
        lambda _: b"",
    ],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(damage):
    misses(cache_of(1e6), 1)
    [path] = Path("cache").glob("*.cached")
    path.write_bytes(damage(path.read_bytes()))
    assert misses(cache_of(1e6), 1, 1) == [1]


def test_a_full_cache_keeps_what_this_run_uses_and_evicts_older_entries(caplog):
    assert misses(cache_of(3500, evicts_own=False), 1, 2, 3, 4, 5, 1, 2, 3, 4) == [1, 2, 3, 4, 5, 4]
    assert size() <= 3500
    assert caplog.text.count("takes no more") == 1
    for path in Path("cache").glob("*.cached"):
        os.utime(path, (time.time() - 60,) * 2)
    assert misses(cache_of(3500, evicts_own=False), 2, 6, 7, 2, 6, 7) == [6, 7]
    assert size() <= 3500


def test_a_cache_that_cannot_be_written_costs_one_warning(caplog):
    Path("cache").write_text("a file")
    cache = cache_of(1e6)
    assert misses(cache, 1, 1) == [1, 1]
    assert is_fetched(cache, b"a", b"data")
    assert caplog.text.count("takes no more") == 1


def test_without_a_warning_what_cannot_be_written_stays_in_memory(caplog):
    Path("cache").write_text("a file")
    assert misses(cache_of(1e6, warning=None), 1, 1) == [1]
    assert not caplog.text
