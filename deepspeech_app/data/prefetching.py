"""Working ahead of training: fetching remote audio, and loading batches in threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from deepspeech_app.errors import DamagedAudioError, StoreError, UnavailableAudioError, UserError
from deepspeech_app.storage.store import CONNECTIONS

Item = TypeVar("Item")
Result = TypeVar("Result")

_ROWS_AHEAD = 3 * CONNECTIONS
_POLL_SECONDS = 0.5  # so that a signal is noticed while a read hangs


class FaultKind(Enum):
    """Why a clip could not be read, which decides whether to wait for it."""

    STALLED = auto()  # the read has not ended yet
    UNAVAILABLE = auto()  # it was readable, and may come back
    DAMAGED = auto()  # it was readable, and waiting will not help
    UNUSABLE = auto()  # it was never checked, and any run would fail on it alike


class Fault(NamedTuple):
    """A clip that could not be read."""

    kind: FaultKind
    message: str
    row: str = ""  # its manifest and line

    @classmethod
    def of(cls, error: UserError, where: str) -> "Fault":
        """The fault that an error stands for, in the row at `where`."""
        if isinstance(error, UnavailableAudioError | StoreError):
            kind = FaultKind.UNAVAILABLE
        elif isinstance(error, DamagedAudioError):
            kind = FaultKind.DAMAGED
        else:
            kind = FaultKind.UNUSABLE
        return cls(kind, f"{where}: {str(error).rstrip('.')}.", where)


@dataclass(frozen=True)
class Attempt(Generic[Result]):
    """What could be loaded, what could not, and how to try again."""

    value: Result | None
    faults: list[Fault]
    again: Callable[[], "Attempt[Result]"]


Load = Callable[[Item, list[Fault]], Result]  # it appends what it cannot read


def attempt(load: Load[Item, Result], item: Item) -> Attempt[Result]:
    """Load an item once."""
    faults: list[Fault] = []
    return Attempt(load(item, faults), faults, partial(attempt, load, item))


class Workers(NamedTuple):
    """The threads that load."""

    threads: int = 1
    in_bursts: bool = False  # they take turns with training, instead of working beside it


def attempts(
    load: Load[Item, Result], items: Iterable[Item], workers: Workers, where: Callable[[Item], str]
) -> Generator[Attempt[Result], None, None]:
    """Load `items` in order. With workers, no call blocks for longer than a poll."""
    if not workers.threads:
        yield from (attempt(load, item) for item in items)
        return

    def poll(item: Item, future: Future[Attempt[Result]]) -> Attempt[Result]:
        if not wait([future], _POLL_SECONDS).done:
            stall = Fault(FaultKind.STALLED, f"{where(item)}: reading its batch does not end.")
            return Attempt(None, [stall], partial(poll, item, future))
        done = future.result()
        return Attempt(done.value, done.faults, lambda: poll(item, pool.submit(done.again)))

    submit = _submit_in_bursts if workers.in_bursts else _submit_ahead
    with _loader_pool(workers.threads) as pool:
        for item, future in submit(pool, partial(attempt, load), items, 2 * workers.threads):
            yield poll(item, future)


def prefetch(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """`map(work, items)`, in order, with at most two items per worker done in advance.

    Workers are threads, because decoding releases the GIL and threads share the manifest.
    """
    if not workers:
        yield from map(work, items)
        return
    with _loader_pool(workers) as pool:
        for _, future in _submit_ahead(pool, work, items, 2 * workers):
            yield future.result()


@contextmanager
def _loader_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(threads, thread_name_prefix="loader")
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # a read may hang


def _submit_ahead(
    pool: ThreadPoolExecutor, work: Callable[[Item], Result], items: Iterable[Item], count: int
) -> Iterator[tuple[Item, Future[Result]]]:
    ahead: deque[tuple[Item, Future[Result]]] = deque()
    for item in items:
        ahead.append((item, pool.submit(work, item)))
        if len(ahead) > count:
            yield ahead.popleft()
    while ahead:
        yield ahead.popleft()


def _submit_in_bursts(
    pool: ThreadPoolExecutor, work: Callable[[Item], Result], items: Iterable[Item], count: int
) -> Iterator[tuple[Item, Future[Result]]]:
    """Load while training waits, as a thread that takes a core from torch's holds them all up."""
    rest = iter(items)
    while burst := [(item, pool.submit(work, item)) for item in islice(rest, count)]:
        wait([future for _, future in burst], _POLL_SECONDS)
        yield from burst


def fetch_ahead(
    fetch: Callable[[int], None], items: Iterable[Item], rows_of: Callable[[Item], list[int]]
) -> Generator[Item, None, None]:
    """Yield `items`, having begun to fetch their rows and those of the next few.

    A failure is ignored here, because reading the row meets it again.
    """
    pool = ThreadPoolExecutor(CONNECTIONS, thread_name_prefix="fetcher")
    ahead: deque[tuple[Item, int]] = deque()
    try:
        for item in items:
            rows = rows_of(item)
            for row in rows:
                pool.submit(fetch, row)
            ahead.append((item, max(1, len(rows))))
            while sum(count for _, count in ahead) - ahead[0][1] >= _ROWS_AHEAD:
                yield ahead.popleft()[0]
        yield from (item for item, _ in ahead)
    except GeneratorExit:
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    pool.shutdown(wait=False)  # the last items' rows are still wanted
