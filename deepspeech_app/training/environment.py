"""What a run's bits depend on beside its settings and its data: threads, libraries, processor."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata

import torch

from deepspeech_app.models.processor import describe_cpu, usable_cores
from deepspeech_app.training.ranks import Ranks

Environment = dict[str, str]

_LIBRARIES = ("torch", "numpy", "soundfile", "soxr", "av", "transformers")

_default_threads = cache(torch.get_num_threads)  # from before any job of a sweep changed it


def choose_threads(typed: int | None, stored: Environment) -> None:
    """Set torch's threads. A resumed run keeps its number, if this machine has that many cores."""
    threads = _default_threads()
    before = stored.get("threads", "")
    if typed:
        threads = typed
    elif before.isdigit() and int(before) <= usable_cores():
        threads = int(before)
    if typed or threads != torch.get_num_threads():
        torch.set_num_threads(threads)


def describe_environment(ranks: Ranks, is_sharded: bool = False) -> Environment:
    """What this launch runs on. Where the ranks differ, a value lists all of theirs."""
    own = {"processor": describe_cpu()}
    if ranks.device.type == "cpu":
        own |= {"device": "cpu", "threads": str(torch.get_num_threads())}
    else:
        own["device"] = torch.cuda.get_device_name() if ranks.device.type == "cuda" else "other"
    own["sharding"] = f"{ranks.size} ranks" if is_sharded else "none"
    own |= installed_versions(_LIBRARIES)
    everyone = ranks.gather(own)
    return {key: " and ".join(sorted({each.get(key, "") for each in everyone})) for key in own}


def installed_versions(libraries: Iterable[str]) -> dict[str, str]:
    """The version of each of these that is installed."""
    found = {}
    for name in libraries:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def describe_change(before: Environment, now: Environment, step: int) -> str | None:
    """A note for result.json, if a resumed run's rounding may differ from here on."""
    changes = [f"{k}: {v} then, {now[k]} now" for k, v in before.items() if now.get(k, v) != v]
    if not changes:
        return None
    return (
        f"From step {step} on, rounding may differ from that of an undisturbed run "
        f"({'; '.join(changes)})."
    )
