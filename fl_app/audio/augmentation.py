"""Signal generators and codecs for degrading speech: room responses, coloured noise, Vorbis and G.711."""

import io

import numpy as np
import soundfile
from scipy import signal

from fl_app.audio.decoding import SAMPLE_RATE_HZ

NOISE_EXPONENTS = {"white": 0, "pink": 0.5, "brown": 1}  # Amplitude is proportional to 1 / f ** exponent.
_MIN_NOISE_HZ = 50  # Power below this frequency is inaudible, but would count towards the SNR.
_TELEPHONE_FILTER = signal.butter(4, (300, 3400), "bandpass", fs=SAMPLE_RATE_HZ, output="sos")


def generate_noise(colour: str, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return Gaussian noise at an arbitrary level. `colour` is a key of NOISE_EXPONENTS."""
    size = 1 << sample_count.bit_length()
    frequencies_hz = np.fft.rfftfreq(size, 1 / SAMPLE_RATE_HZ)
    gains = (frequencies_hz >= _MIN_NOISE_HZ) / frequencies_hz.clip(_MIN_NOISE_HZ) ** NOISE_EXPONENTS[colour]
    return np.fft.irfft(np.fft.rfft(rng.standard_normal(size)) * gains, size)[:sample_count]


def simulate_room(rng: np.random.Generator) -> tuple[str, np.ndarray]:
    """Return the description and the impulse response of a random rectangular room."""
    import pyroomacoustics  # Slow to import.

    size_m, rt60_s = rng.uniform((3, 3, 2.4), (10, 8, 3.5)), rng.uniform(0.2, 0.7)
    absorption, order = pyroomacoustics.inverse_sabine(rt60_s, size_m)
    walls = pyroomacoustics.Material(absorption)
    room = pyroomacoustics.ShoeBox(size_m, fs=SAMPLE_RATE_HZ, materials=walls, max_order=min(order, 40))
    room.add_source(rng.uniform(0.5, size_m - 0.5))
    room.add_microphone(rng.uniform(0.5, size_m - 0.5))
    pyroomacoustics.constants.set("num_threads", 1)  # The summation order depends on the thread count.
    room.compute_rir()
    description = f"simulated {' x '.join(f'{side:.1f}' for side in size_m)} m RT60 {rt60_s:.2f} s"
    return description, room.rir[0][0].astype(np.float32)


def apply_codec(samples: np.ndarray, codec: str) -> np.ndarray:
    """Encode and decode `samples` with "vorbis" (lowest quality), "telephone" (8 kHz A-law) or "none"."""
    if codec == "none":
        return samples
    if codec == "vorbis":
        return _transcode(samples, SAMPLE_RATE_HZ, format="OGG", subtype="VORBIS", compression_level=1)
    narrowband = signal.resample_poly(signal.sosfilt(_TELEPHONE_FILTER, samples), 1, 2)
    decoded = _transcode(narrowband, SAMPLE_RATE_HZ // 2, format="WAV", subtype="ALAW")
    return signal.resample_poly(decoded, 2, 1)[: len(samples)]


def _transcode(samples: np.ndarray, rate_hz: int, **options: str | float) -> np.ndarray:
    encoded = io.BytesIO()
    with soundfile.SoundFile(encoded, "w", rate_hz, 1, **options) as file:
        for start in range(0, len(samples), rate_hz):  # One long write overflows libvorbis's stack.
            file.write(samples[start : start + rate_hz].clip(-1, 1))
    encoded.seek(0)
    return soundfile.read(encoded, dtype="float32")[0]
