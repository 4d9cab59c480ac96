"""Failures that a user can act on. The command line shows them without a traceback."""


class UserError(Exception):
    """The message says what is wrong, where, and what to do."""


class SettingError(UserError):
    """A setting is unknown, of the wrong type, or impossible."""


class AudioError(UserError):
    """A recording cannot be used."""


class DamagedCheckpointError(UserError):
    """A checkpoint's bytes are not the ones that were written."""


class StoreError(UserError):
    """The disk or the bucket refused, and asking again will not help."""


class StoreUnavailableError(StoreError):
    """The bucket did not answer in time. It may later."""


class PeerLostError(UserError):
    """Another rank died or hung."""


class DivergedError(UserError):
    """Training no longer produces finite numbers."""
