"""A run's numbered checkpoints: naming them, finding the newest good one, and pruning."""

import logging
import re
from dataclasses import dataclass, field

from deepspeech_app.checkpoint.format import read_checkpoint
from deepspeech_app.checkpoint.model import Contents
from deepspeech_app.checkpoint.names import CHECKPOINT_PREFIX
from deepspeech_app.checkpoint.store import Store, Write
from deepspeech_app.errors import DamagedCheckpointError

log = logging.getLogger(__name__)

_NAME = re.compile(CHECKPOINT_PREFIX + r"(\d{8})_step_\d+\.pth")


def read_from(store: Store, name: str) -> Contents:
    with store.get(name) as file:
        return read_checkpoint(file, f"{store.address}/{name}")


@dataclass
class Series:
    store: Store
    damaged: set[str] = field(default_factory=set)

    def names(self) -> list[str]:
        """Oldest first: by the number in the name, as clocks and file times cannot be trusted."""
        return [name for name in self.store.list() if _NAME.fullmatch(name)]

    def newest(self) -> tuple[str, Contents] | None:
        """The newest good checkpoint, or None if there never was one."""
        names = self.names()
        for name in reversed(names):
            try:
                return name, read_from(self.store, name)
            except DamagedCheckpointError as error:
                log.warning("%s Falling back to the checkpoint before it.", error)
                self.damaged.add(name)
            except FileNotFoundError:
                if name not in self.names():  # pruned by an older launch that is still writing
                    return self.newest()
                log.warning("%s/%s cannot be opened.", self.store.address, name)
                self.damaged.add(name)
        if names:
            raise DamagedCheckpointError(
                f"All {len(names)} checkpoints in {self.store.address} are damaged. "
                "Restore one from a copy, or remove the folder to start again from zero."
            )
        return None

    def add(self, step: int, write: Write) -> None:
        while True:
            names = self.names()
            serial = int(names[-1].removeprefix(CHECKPOINT_PREFIX)[:8]) + 1 if names else 1
            try:
                return self.store.put(f"{CHECKPOINT_PREFIX}{serial:08d}_step_{step}.pth", write)
            except FileExistsError:
                if self.names() == names:
                    raise
                # A launch that we took over from finished its last upload.

    def prune(self, keep: int) -> None:
        """Delete all that is older than the last `keep` good checkpoints."""
        names = self.names()
        oldest_kept = min([name for name in names if name not in self.damaged][-keep:], default="")
        for name in names:
            if name < oldest_kept:
                self.store.delete(name)
