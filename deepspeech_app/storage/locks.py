"""Locks on open files. The system releases them when the file is closed or the process ends."""

import sys

if sys.platform == "win32":
    import msvcrt

    def try_lock(descriptor: int) -> None:
        """Raises PermissionError or BlockingIOError if another process holds the lock."""
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def wait_for_lock(descriptor: int) -> None:
        """Threads exclude each other too. Windows gives up after 10 s, with an OSError."""
        msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)

else:
    import fcntl

    def try_lock(descriptor: int) -> None:
        """Raises PermissionError or BlockingIOError if another process holds the lock."""
        # Unlike flock, this lock is not inherited by children, which may outlive a kill.
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def wait_for_lock(descriptor: int) -> None:
        """Threads exclude each other too."""
        fcntl.flock(descriptor, fcntl.LOCK_EX)
