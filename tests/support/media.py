"""Writing audio in the formats that people's recorders and phones use."""

import av
import numpy as np


def speech_like(seconds, rate, seed=0):
    """A gliding buzz that never repeats, so a segment from the wrong place cannot match."""
    rng, size = np.random.default_rng(seed), round(seconds * rate)
    knots = np.linspace(0, size, round(8 * seconds) + 2)
    pitch, level = (
        np.interp(np.arange(size), knots, rng.uniform(*limits, len(knots)))
        for limits in ((100, 300), (0.02, 0.2))
    )
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    return (level * sum(np.sin(n * phase) / n for n in range(1, 6))).astype(np.float32)


def encode(path, samples, codec, rate, quality=None, bit_rate=None, **options):
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(codec, rate=rate, layout="mono")
        if quality is not None:  # a variable bit rate
            stream.codec_context.qscale, stream.codec_context.global_quality = True, quality
        if bit_rate:
            stream.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode()])


def encode_video(path, samples, rate, sound_starts):
    with av.open(str(path), "w") as file:
        video = file.add_stream("mpeg4", rate=2, width=16, height=16)
        sound = file.add_stream("aac", rate=rate, layout="mono")
        for number in range(2 * round(sound_starts + len(samples) / rate)):
            picture = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), "rgb24")
            picture.pts = number
            file.mux(video.encode(picture))
        # Without it, the AAC encoder of PyAV 19 never returns from a tone after digital silence.
        hiss = np.random.default_rng(0).normal(0, 1e-3, len(samples)).astype(np.float32)
        frame = av.AudioFrame.from_ndarray((samples + hiss)[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, round(sound_starts * rate)
        file.mux([*video.encode(), *sound.encode(frame), *sound.encode()])
