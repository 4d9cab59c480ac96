"""From a clip's signal to a training example: every draw is keyed by the epoch and the clip.

For a model that caches what it hears, a clip's audio is keyed by its content and not by its row.
So it stays the same when a manifest is reordered, corrected or added to.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from deepspeech_app.audio.augment import (
    Noise,
    augment,
    draw_masks,
    draw_paddings,
    pad_with_silence,
    through_telephone,
)
from deepspeech_app.config.data import AugmentationConfig
from deepspeech_app.data.batch import Example
from deepspeech_app.data.dataset import Dataset
from deepspeech_app.data.prefetching import Fault
from deepspeech_app.data.seeding import RandomStream, generator
from deepspeech_app.data.spans import Indices, Seconds
from deepspeech_app.errors import UserError
from deepspeech_app.models.base import AcousticModel

_MAX_JOINED_SECONDS = 30


class EpochDraws(NamedTuple):
    """Drawn before planning, so that batches are sized by the lengths they will really have."""

    epoch: int
    variant: int  # seeds the audio's augmentation; the epoch, unless the model limits variants
    keys: Indices  # seed each clip's
    speeds: Seconds
    paddings: Seconds  # [clips, 2]

    def applied_to(self, durations: Seconds) -> Seconds:
        """The clips' lengths once they are augmented."""
        return np.asarray(durations / self.speeds + self.paddings.sum(1))


@dataclass(frozen=True)
class Augmenter:
    """Makes a run's random changes to its clips."""

    config: AugmentationConfig
    rate: int
    seed: int
    noises: Sequence[Noise]
    model: AcousticModel  # asked only for the shape of its masks and its number of variants

    def draw_epoch(self, epoch: int, dataset: Dataset) -> EpochDraws:
        """Draw all that changes the clips' lengths."""
        variants = self.model.audio_variants
        if not variants:
            rows = np.arange(len(dataset.durations))
            return EpochDraws(epoch, epoch, rows, *self._draw_lengths(len(rows), epoch))
        variant = epoch % variants
        keys = dataset.content_keys()
        drawn = [self._draw_lengths(1, variant, key) for key in keys.tolist()]
        speeds, paddings = map(np.concatenate, zip(*drawn, strict=True))
        return EpochDraws(epoch, variant, keys, speeds, paddings)

    def _draw_lengths(self, clips: int, *key: int) -> tuple[Seconds, Seconds]:
        change = self.config.fastest_speed - 1
        rng = generator(self.seed, RandomStream.SPEED, *key)
        speeds = rng.uniform(1 - change, 1 + change, clips)
        rng = generator(self.seed, RandomStream.PADDING, *key)
        return speeds, draw_paddings(clips, self.config.pad_prob, rng)

    def augment(
        self, clean: list[Example], draws: EpochDraws, faults: list[Fault]
    ) -> list[Example]:
        """Change a micro-batch's audio, join some of its clips, and draw SpecAugment's masks."""
        keys = {example.index: draws.keys.item(example.index) for example in clean}
        rngs = {
            index: generator(self.seed, RandomStream.AUGMENT, draws.variant, key)
            for index, key in keys.items()
        }
        examples = [self._change_audio(each, draws, rngs[each.index], faults) for each in clean]
        examples = self._join(examples, draws)
        if self.config.spec_augment:
            examples = [self._mask(each, draws.epoch, rngs[each.index]) for each in examples]
        return examples

    def _change_audio(
        self, example: Example, draws: EpochDraws, rng: np.random.Generator, faults: list[Fault]
    ) -> Example:
        def report(error: UserError) -> None:
            faults.append(Fault.of(error, "data.augmentation.noise_dir"))

        speed = draws.speeds[example.index]
        signal = augment(example.signal, self.rate, speed, self.noises, self.config, rng, report)
        before, after = draws.paddings[example.index]
        if before or after:
            signal = pad_with_silence(signal, int(before * self.rate), int(after * self.rate), rng)
        if self.config.telephone_prob and rng.random() < self.config.telephone_prob:
            signal = through_telephone(signal, self.rate)
        return replace(example, signal=signal)

    def _join(self, examples: list[Example], draws: EpochDraws) -> list[Example]:
        """Join all of a micro-batch's clips in even groups, so that it gains little padding."""
        rng = generator(self.seed, RandomStream.JOIN, draws.epoch, examples[0].index)
        longest = max(len(example.signal) for example in examples) / self.rate
        size = min(int(rng.integers(2, 5)), int(_MAX_JOINED_SECONDS / max(longest, 1)))
        if size < 2 or rng.random() >= self.config.join_prob:
            return examples
        groups = math.ceil(len(examples) / size)
        return [_joined(examples[first::groups]) for first in range(groups)]

    def _mask(self, example: Example, epoch: int, rng: np.random.Generator) -> Example:
        if self.model.audio_variants:  # the audio repeats, but the masks need not
            rng = generator(self.seed, RandomStream.MASKS, epoch, example.index)
        shape = self.model.mask_shape(len(example.signal))
        return replace(example, masks=draw_masks(*shape, self.config, rng))


def _joined(group: list[Example]) -> Example:
    return Example(
        index=group[0].index,
        signal=np.concatenate([example.signal for example in group]),
        text=" ".join(example.text for example in group),
        joined=tuple(example.index for example in group[1:]),
        joins=tuple(accumulate(len(example.signal) for example in group[:-1])),
    )
