"""Keyed randomness: the same key always gives the same draws, so no generator state is saved."""

from enum import IntEnum

import numpy as np


class RandomStream(IntEnum):
    """What the draws are for. The numbers are part of every run's results, so they never change."""

    WEIGHTS = 1
    HOLD_OUT = 2
    ORDER = 3
    SPEED = 4
    AUGMENT = 5
    DROPOUT = 6
    GRADIENT_NOISE = 7
    VALIDATION = 8
    PADDING = 9
    JOIN = 10
    MASKS = 11


def generator(seed: int, stream: RandomStream, *key: int) -> np.random.Generator:
    """A generator that is independent of those of all other streams and keys."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *key)))


def keyed_seed(seed: int, stream: RandomStream, *key: int) -> int:
    """A seed for another library's generator."""
    return int(generator(seed, stream, *key).integers(2**63))
