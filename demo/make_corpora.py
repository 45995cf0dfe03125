"""Synthesise the demo corpora and the word-delimiter probes. See demo/README.md."""

import argparse
import csv
import json
import shutil
import zlib
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
import onnxruntime
import yaml
from huggingface_hub import hf_hub_download
from numpy.random import Generator
from piper import PiperConfig, PiperVoice, SynthesisConfig
from scipy import signal

Audio = np.ndarray
DEMO_DIRECTORY = Path(__file__).resolve().parent
PROBE_DIRECTORY = DEMO_DIRECTORY.parent / "fl_app" / "models" / "wav2vec2" / "probes"
RATE_HZ = 16_000
PADDING_S = 0.12  # Silence before and after the speech, so that reverberation can decay.
# Equal at all sites, so that each has the same aggregation weight and training time.
SPLIT_DURATIONS_S = {"train": 52.0, "test": 38.0}
VOICES = {  # Path in the hub repository, gender and accent.
    "ljspeech": ("en/en_US/ljspeech/medium/en_US-ljspeech-medium", "female", "en-US"),
    "john": ("en/en_US/john/medium/en_US-john-medium", "male", "en-US"),
    "cori": ("en/en_GB/cori/high/en_GB-cori-high", "female", "en-GB"),
}


@cache
def load_voice(name: str) -> PiperVoice:
    model, config = (
        hf_hub_download("rhasspy/piper-voices", VOICES[name][0] + suffix)
        for suffix in (".onnx", ".onnx.json")
    )
    # Piper samples inside the ONNX graph, and a session takes its seed when it is created.
    onnxruntime.set_seed(0)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return PiperVoice(session, PiperConfig.from_dict(json.loads(Path(config).read_text("utf-8"))))


def synthesize(name: str, text: str, length_scale: float = 1.0) -> Audio:
    """Return clean speech with leading and trailing silence trimmed."""
    voice = load_voice(name)
    chunks = voice.synthesize(text, SynthesisConfig(length_scale=length_scale))
    audio = signal.resample_poly(
        np.concatenate([chunk.audio_float_array for chunk in chunks]), RATE_HZ, voice.config.sample_rate
    )
    loud_indexes = np.flatnonzero(np.abs(audio) > 0.01)
    return audio[loud_indexes[0] : loud_indexes[-1] + 1]


def stretch(audio: Audio, factor: float) -> Audio:
    """Lengthen `audio` by `factor` through resampling, which also lowers pitch and formants."""
    return signal.resample_poly(audio, *Fraction(factor).limit_denominator(200).as_integer_ratio())


def normalise_rms(audio: Audio) -> Audio:
    return audio / np.sqrt(np.mean(audio**2))


def filter_band(audio: Audio, low_hz: float, high_hz: float, order: int = 4) -> Audio:
    return signal.sosfilt(
        signal.butter(order, [low_hz, high_hz], "bandpass", fs=RATE_HZ, output="sos"), audio
    )


def generate_noise(rng: Generator, size: int, slope: float) -> Audio:
    """Return noise whose power falls as 1/f**slope: 0 is white, 1 pink, 2 brown."""
    frequency_hz = np.maximum(np.fft.rfftfreq(size, 1 / RATE_HZ), 80)
    return normalise_rms(
        np.fft.irfft(np.fft.rfft(rng.standard_normal(size)) / frequency_hz ** (slope / 2), size)
    )


def generate_hum(rng: Generator, size: int, frequency_hz: float) -> Audio:
    """Return 12 harmonics of `frequency_hz`, as from an engine or mains power."""
    times_s = np.arange(size) / RATE_HZ
    return normalise_rms(
        sum(
            np.sin(2 * np.pi * (harmonic * frequency_hz * times_s + rng.random())) / harmonic
            for harmonic in range(1, 13)
        )
    )


def add_background(audio: Audio, background: Audio, snr_db: float) -> Audio:
    return normalise_rms(audio) + normalise_rms(background) * 10 ** (-snr_db / 20)


def add_reverberation(audio: Audio, rng: Generator, rt60_s: float, direct_db: float) -> Audio:
    """Add a diffuse tail that decays by 60 dB in `rt60_s`, `direct_db` below the direct path."""
    times_s = np.arange(int(rt60_s * RATE_HZ)) / RATE_HZ
    tail = rng.standard_normal(times_s.size) * 10 ** (-3 * times_s / rt60_s) * (times_s > 0.004)
    reverberation = signal.fftconvolve(audio, tail / np.linalg.norm(tail))[: audio.size]
    return audio + reverberation * 10 ** (-direct_db / 20)


def simulate_telephone(audio: Audio, rng: Generator) -> Audio:
    audio = add_background(add_reverberation(audio, rng, 0.3, 8), generate_noise(rng, audio.size, 1), 12)
    audio = signal.resample_poly(filter_band(audio, 300, 3400), 1, 2)
    audio /= np.abs(audio).max()
    levels = np.round(127 * np.log1p(255 * np.abs(audio)) / np.log(256))  # 8-bit mu-law
    return signal.resample_poly(np.sign(audio) * (256 ** (levels / 127) - 1) / 255, 2, 1)


def simulate_radio(audio: Audio, rng: Generator) -> Audio:
    audio = np.clip(normalise_rms(filter_band(audio, 300, 3200)), -2.5, 2.5)
    return filter_band(add_background(audio, generate_noise(rng, audio.size, 0), 22), 300, 3200)


def simulate_interview_room(audio: Audio, rng: Generator) -> Audio:
    audio = add_reverberation(audio, rng, 0.65, -1)
    return add_background(audio, generate_noise(rng, audio.size, 1) + generate_hum(rng, audio.size, 50), 18)


def simulate_car(audio: Audio, rng: Generator) -> Audio:
    road = generate_noise(rng, audio.size, 1.3) + 0.5 * generate_hum(rng, audio.size, rng.uniform(45, 75))
    return add_background(add_reverberation(audio, rng, 0.08, 3), road, 7)


def simulate_body_camera(audio: Audio, rng: Generator) -> Audio:
    gusts = 1 + 0.6 * np.sin(
        2 * np.pi * (rng.uniform(0.4, 1.2) * np.arange(audio.size) / RATE_HZ + rng.random())
    )
    return add_background(filter_band(audio, 100, 1800, 2), gusts * generate_noise(rng, audio.size, 1.5), 21)


def simulate_intercom(audio: Audio, rng: Generator) -> Audio:
    audio = np.tanh(0.5 * normalise_rms(filter_band(add_reverberation(audio, rng, 0.4, 5), 250, 4500, 2)))
    return add_background(
        audio, generate_noise(rng, audio.size, 0.5) + generate_hum(rng, audio.size, 100), 16
    )


# Each corpus's channel and alternating speakers. A speaker is a voice and a `stretch` factor.
CORPORA: dict[str, tuple[Callable[[Audio, Generator], Audio], list[tuple[str, float]]]] = {
    "site-1": (simulate_telephone, [("ljspeech", 0.96), ("ljspeech", 1.06)]),
    "site-2": (simulate_radio, [("john", 0.95), ("john", 1.04)]),
    "site-3": (simulate_interview_room, [("cori", 0.98), ("cori", 1.06)]),
    "site-4": (simulate_car, [("john", 1.0), ("ljspeech", 1.1)]),
    "site-5": (simulate_body_camera, [("cori", 0.94), ("john", 1.08)]),
    "dummy": (simulate_intercom, [("ljspeech", 1.0), ("john", 0.98), ("cori", 1.02)]),
}


def write_opus(path: Path, audio: Audio) -> None:
    samples = (0.8 * audio / np.abs(audio).max()).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate, frame.pts = RATE_HZ, 0
    # Without bitexact, Ogg draws a random stream serial and every run changes every file.
    with av.open(str(path), "w", format="ogg", options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libopus", rate=RATE_HZ, layout="mono", format="flt", bit_rate=24_000)
        container.mux(stream.encode(frame) + stream.encode(None))


def write_probes(sentences: dict[str, str]) -> None:
    PROBE_DIRECTORY.mkdir(exist_ok=True)
    for number, (voice, text) in enumerate(sentences.items(), 1):
        write_opus(
            PROBE_DIRECTORY / f"{number}.opus", np.pad(synthesize(voice, text), (RATE_HZ // 10, RATE_HZ // 4))
        )


def write_split(corpus: str, split: str, sentences: list[str]) -> None:
    simulate_channel, speakers = CORPORA[corpus]
    rng = np.random.default_rng(zlib.crc32(f"{corpus}/{split}".encode()))
    turns = [(text, *speakers[index % len(speakers)]) for index, text in enumerate(sentences)]
    # The first pass finds the `length_scale` that gives `target_samples`. Phoneme durations are rounded
    # and sampled, so the second pass still needs a small `correction`.
    target_samples = (SPLIT_DURATIONS_S[split] - 2 * PADDING_S * len(turns)) * RATE_HZ
    length_scale = target_samples / sum(
        synthesize(voice, text).size * factor for text, voice, factor in turns
    )
    clips = [stretch(synthesize(voice, text, length_scale), factor) for text, voice, factor in turns]
    correction = target_samples / sum(audio.size for audio in clips)

    directory = DEMO_DIRECTORY / "corpora" / corpus / split
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    with (directory / "metadata.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["file_name", "text", "speaker", "gender", "age", "accent", "duration"])
        for number, ((text, voice, factor), clean) in enumerate(zip(turns, clips, strict=True), 1):
            audio = simulate_channel(np.pad(stretch(clean, correction), int(PADDING_S * RATE_HZ)), rng)
            name = f"{corpus}-{split}-{number:02}.opus"
            write_opus(directory / name, audio)
            _, gender, accent = VOICES[voice]
            # A synthetic voice has no age.
            writer.writerow(
                [
                    name,
                    text,
                    f"piper-{voice}-{factor * 100:.0f}",
                    gender,
                    "",
                    accent,
                    f"{audio.size / RATE_HZ:.2f}",
                ]
            )


def main() -> None:
    targets = ["probes", *CORPORA]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=targets,
        default=targets,
        help="corpora or probes to write (default: all)",
    )
    sentences = yaml.safe_load((DEMO_DIRECTORY / "sentences.yaml").read_text("utf-8"))
    for target in parser.parse_args().only:
        if target == "probes":
            load_voice.cache_clear()
            write_probes(sentences[target])
            continue
        for split, texts in sentences[target].items():
            load_voice.cache_clear()  # Reseeds, so that a split does not depend on earlier splits.
            write_split(target, split, texts)


if __name__ == "__main__":
    main()
