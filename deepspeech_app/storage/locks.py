"""Locks on open files. The system releases them when the file is closed or the process ends."""

import sys

if sys.platform == "win32":
    import msvcrt

    def try_lock(descriptor: int) -> None:
        """Take the lock. If another process has it, raise PermissionError or BlockingIOError."""
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def wait_for_lock(descriptor: int) -> None:
        """Wait for other processes and threads. Windows gives up after 10 s, with an OSError."""
        msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)

else:
    import fcntl

    def try_lock(descriptor: int) -> None:
        """Take the lock. If another process has it, raise PermissionError or BlockingIOError."""
        # Unlike flock, this lock is not inherited by children, which may outlive a kill.
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def wait_for_lock(descriptor: int) -> None:
        """Wait for other processes and threads."""
        fcntl.flock(descriptor, fcntl.LOCK_EX)
