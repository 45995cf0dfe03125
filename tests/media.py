"""Builds encoded and multi-channel audio for tests."""

import av
import numpy as np

from tests.sample_audio import RATE_HZ


def write_tracks(path, tracks, codec, *, rate_hz=RATE_HZ, container_format=None, languages=()):
    """Encode each array, (samples,) or (samples, 2) at 16 kHz, as one audio stream. Return `path`."""
    with av.open(str(path), "w", container_format) as container:
        layouts = ["mono" if samples.ndim == 1 else "stereo" for samples in tracks]
        streams = [container.add_stream(codec, rate_hz, layout=layout) for layout in layouts]
        for stream, language in zip(streams, languages, strict=False):
            stream.metadata["language"] = language
        for stream, samples, layout in zip(streams, tracks, layouts, strict=True):
            frame = av.AudioFrame.from_ndarray(samples.astype(np.float32).reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.pts = RATE_HZ, 0
            container.mux([*stream.encode(frame), *stream.encode()])
    return path


def stack_channels(*channels):
    """Pad the channels with zeros to one length."""
    length = max(map(len, channels))
    return np.column_stack([np.pad(samples, (0, length - len(samples))) for samples in channels]).astype("f4")


def delay(samples, seconds):
    return np.pad(samples, (round(seconds * RATE_HZ), 0))


def reverberate(samples, rt60_s=0.6):
    times_s = np.arange(round(rt60_s * RATE_HZ)) / RATE_HZ
    response = np.random.default_rng(0).normal(size=len(times_s)) * 10 ** (-3 * times_s / rt60_s)
    length = len(samples) + len(response)
    reverberant = np.fft.irfft(np.fft.rfft(samples, length) * np.fft.rfft(response, length), length)
    return reverberant * samples.std() / reverberant.std()
