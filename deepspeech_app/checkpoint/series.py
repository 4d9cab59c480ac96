"""The numbered checkpoints in a run's folder."""

import logging
import re
from dataclasses import dataclass, field

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.format import read_checkpoint
from deepspeech_app.checkpoint.frozen import with_frozen_weights
from deepspeech_app.errors import DamagedFileError
from deepspeech_app.storage.local import Guard, Write
from deepspeech_app.storage.store import Store

log = logging.getLogger(__name__)

CHECKPOINT_PREFIX = "deepspeech_checkpoint_"
_NAME = re.compile(CHECKPOINT_PREFIX + r"\d{8}_step_\d+\.pth")


def read_from(store: Store, name: str) -> Contents:
    """Read one checkpoint or model of a store, whole."""
    with store.get(name) as file:
        contents = read_checkpoint(file, f"{store.address}/{name}")
    return with_frozen_weights(contents, store, name)


@dataclass
class CheckpointSeries:
    """A checkpoint is never replaced. Each new one gets the next serial number."""

    store: Store
    damaged: set[str] = field(default_factory=set)
    _serial: int = 0  # the last number used, which an upload that is under way does not show

    def names(self) -> list[str]:
        """The checkpoints, oldest first by their numbers, since no clock can be trusted."""
        return sorted(filter(_NAME.fullmatch, self.store.list()), key=serial_number)

    def newest(self) -> tuple[str, Contents] | None:
        """The newest good checkpoint, or None if there never was one."""
        names = self.names()
        for name in reversed(names):
            try:
                return name, read_from(self.store, name)
            except DamagedFileError as error:
                log.warning("%s Falling back to the checkpoint before it.", error)
                self.damaged.add(name)
            except FileNotFoundError:
                if name not in self.names():  # pruned by an older launch that is still writing
                    return self.newest()
                log.warning("%s/%s cannot be opened.", self.store.address, name)
                self.damaged.add(name)
        if names:
            raise DamagedFileError(
                f"All {len(names)} checkpoints in {self.store.address} are damaged. "
                "Restore one from a copy, or remove the folder to start again from zero."
            )
        return None

    def add(self, step: int, write: Write, guard: Guard = None) -> str:
        """Store a checkpoint, and give its name."""
        while True:
            names = self.names()
            self._serial = 1 + max([self._serial, *map(serial_number, names)])
            name = f"{CHECKPOINT_PREFIX}{self._serial:08d}_step_{step}.pth"
            try:
                self.store.put(name, write, guard=guard)
                return name
            except FileExistsError:
                if self.names() == names:
                    raise
                # An older launch finished its last upload, so try the next number.

    def prune(self, keep: int, guard: Guard = None) -> None:
        """Delete all that is older than the last `keep` good checkpoints."""
        names = self.names()
        kept = [name for name in names if name not in self.damaged][-keep:]
        if not kept:
            return
        for name in names[: names.index(kept[0])]:
            if guard:
                guard()
            self.store.delete(name)


def serial_number(name: str) -> int:
    """A checkpoint's place in its series."""
    return int(name.removeprefix(CHECKPOINT_PREFIX).partition("_")[0])
