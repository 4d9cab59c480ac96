"""Waiting for data that was readable and is not now. All ranks wait, stop or skip together."""

import logging
import time
from dataclasses import dataclass, field
from itertools import count
from typing import TypeVar

from deepspeech_app.audio.samples import Samples
from deepspeech_app.config.data import DataConfig
from deepspeech_app.data.dataset import Dataset
from deepspeech_app.data.prefetching import Attempt, Fault, FaultKind, attempt
from deepspeech_app.errors import AudioError, DataOutageError, StoreError, UserError, warn_first_few
from deepspeech_app.training.ranks import Ranks

log = logging.getLogger(__name__)

Value = TypeVar("Value")

_QUIET_STALL_SECONDS = 10  # a slow read is mentioned after this
_MAX_STALL_SECONDS = 60  # and may always last this long
_MAX_NOTES = 100


@dataclass
class DataWaiter:
    """Decides what becomes of the faults that loading meets."""

    config: DataConfig
    ranks: Ranks
    notes: list[str] = field(default_factory=list)  # the run's own list, which is saved
    rows: int = 0  # of the training set
    _skipped: set[str] = field(default_factory=set)

    def __call__(self, attempt: Attempt[Value]) -> Value:
        """Repeat the attempt until no rank has a fault that blocks it, and give its value.

        Raises Preempted on a signal, and DataOutageError when the time is up.
        """
        start = time.monotonic()
        has_warned = False
        for tries in count():
            if not self.ranks.any(bool(attempt.faults)):
                break
            self.ranks.stop_if_signalled()
            reports = self.ranks.gather((attempt.faults, time.monotonic() - start))
            faults = [fault for some, _ in reports for fault in some]
            waited = reports[0][1]  # by rank 0's clock, so that all ranks decide alike
            blocking = sorted(filter(self._blocks, faults), key=lambda fault: -fault.kind.value)
            if not blocking:
                self._skip(faults)
                break
            # The first fault may date from when the batch was prefetched.
            if tries and self._is_outage(blocking[0], waited) and not has_warned:
                has_warned = True
                limit = self.config.outage_seconds
                self._log("%s Waiting up to %g s for it.", blocking[0].message, limit)
            if tries:
                time.sleep(min(0.05 * tries, 0.5))
            if attempt.faults:
                attempt = attempt.again()
        if has_warned:
            self._log("The data is back after %.1f s.", time.monotonic() - start)
        return attempt.value  # type: ignore[return-value]

    def signal(self, dataset: Dataset, index: int) -> Samples | None:
        """One clip's samples, or None if it is skipped. Every rank of this waiter must call it."""

        def read(index: int, faults: list[Fault]) -> Samples | None:
            try:
                return dataset.signal(index)
            except (AudioError, StoreError) as error:
                faults.append(Fault.of(error, dataset.clip(index).where))
                return None

        return self(attempt(read, index))

    def _blocks(self, fault: Fault) -> bool:
        if fault.kind is FaultKind.STALLED:
            return True
        return fault.kind is not FaultKind.UNUSABLE and not self.config.skip_unreadable

    def _is_outage(self, fault: Fault, waited: float) -> bool:
        """Whether the wait is worth a warning. Raises if waiting is of no more use."""
        is_stall = fault.kind is FaultKind.STALLED
        limit = self.config.outage_seconds
        longest = max(limit, _MAX_STALL_SECONDS) if is_stall else limit
        advice = "then repeat the command. To go on without it, add data.skip_unreadable=true."
        if fault.kind is FaultKind.DAMAGED:
            raise DataOutageError(f"{fault.message.rstrip('.')}, {advice}")
        if waited >= longest:
            raise DataOutageError(
                f"{fault.message} It did not come back in data.outage_seconds={limit:g}. "
                f"Bring it back, {advice}"
            )
        return not is_stall or waited >= _QUIET_STALL_SECONDS

    def _skip(self, faults: list[Fault]) -> None:
        # By row, because a resumed launch words the same fault in another way.
        share = self.config.max_bad_share
        for _, message, row in faults:
            if row in self._skipped:
                continue
            self._skipped.add(row)
            if len(self._skipped) > share * self.rows:
                raise UserError(
                    f"{message} That makes {len(self._skipped)} unreadable files, over "
                    f"data.max_bad_share={share:g}. Bring them back, then repeat the command. "
                    "The steps that were taken without them stay in the model."
                )
            self._log("%s Training goes on without it.", message)
            note = f"Left out: {message}" if len(self.notes) < _MAX_NOTES else "More were left out."
            if not any(old == note or old.startswith(f"Left out: {row}: ") for old in self.notes):
                self.notes.append(note)

    def _log(self, template: str, *values: object) -> None:
        if self.ranks.is_main:
            warn_first_few(log, template, *values)
