"""A hook that logs which settings the program really uses, as `SectionClass.field` lines."""

import sys

from deepspeech_app.config.fields import Section

# Code that reads every key only to check, copy, hash or store it.
_BOOKKEEPING = ("config/fields.py", "config/identity.py", "config/resolve.py", "/dataclasses.py")
_BOOKKEEPING += ("/copy.py", "<string>")


def _is_used(frame):
    """A section's own property counts if something other than bookkeeping called it."""
    while "deepspeech_app/config/" in (path := frame.f_code.co_filename) or path == __file__:
        if path.endswith(_BOOKKEEPING):
            return False
        frame = frame.f_back
    return "deepspeech_app/" in path


def log_reads(path):
    seen = set()

    def read(section, name):
        cls = type(section)
        if (
            (cls, name) not in seen
            and name in cls.__dataclass_fields__
            and _is_used(sys._getframe(1))
        ):
            seen.add((cls, name))
            with open(path, "a") as file:
                file.write(f"{cls.__name__}.{name}\n")
        return object.__getattribute__(section, name)

    Section.__getattribute__ = read
