"""Speech detection, bandwidth, cepstra and formants."""

from pathlib import Path

import numpy as np
import parselmouth
import pytest
import soundfile
from scipy import signal

from fl_app.audio.segment_reader import read_audio
from fl_app.voice import acoustics, formants, mfcc, speech_extraction
from fl_app.voice.features import TooLittleSpeech, VoiceFeatureExtractor
from fl_app.voice.scorers import CepstralGmmUbm
from tests.voice.voices import synthesise_utterances

REAL = Path(__file__).parents[3] / "shared/data/speech/speechocean762/train"
VOWELS = {"i": (300, 2300, 3000, 3700), "a": (730, 1150, 2500, 3500), "u": (330, 900, 2300, 3400)}


def synthesise_vowel(formants_hz, pitch_hz, bandwidth_hz=80):
    samples = signal.lfilter([1], [1, -0.97], np.arange(16000) % (16000 // pitch_hz) == 0)
    # A vocal tract has resonances above F4. These extra poles give the right spectral slope.
    for frequency_hz in (*formants_hz, 4700, 5900, 7200):
        pole = np.exp((-bandwidth_hz + 2j * frequency_hz) * np.pi / 16000)
        samples = signal.lfilter([1], np.poly([pole, pole.conjugate()]).real, samples)
    return (samples - samples.mean()) / samples.std() / 10


def make_speech():
    return np.concatenate(synthesise_utterances("female", 20)[:2])


@pytest.mark.parametrize("pitch_hz", [100, 200])
@pytest.mark.parametrize("name", VOWELS)
def test_formants_of_synthetic_vowels(name, pitch_hz):
    tracks = formants.track_formants(synthesise_vowel(VOWELS[name], pitch_hz))
    assert tracks.is_vowel.mean() > 0.9
    # Linear prediction is drawn to the nearest harmonic.
    assert np.median(tracks.frequencies_hz, 0) == pytest.approx(VOWELS[name], abs=0.3 * pitch_hz)


def test_formant_bandwidths_follow_the_vowel():
    narrow, wide = (
        formants.track_formants(synthesise_vowel(VOWELS["a"], 100, hz)).bandwidths_hz[:, :3]
        for hz in (80, 200)
    )
    assert np.median(narrow) == pytest.approx(80, rel=0.3)
    assert np.median(wide) == pytest.approx(200, rel=0.3)


@pytest.mark.parametrize("source", ["synthetic", "real"])
def test_formants_match_praat(source):
    if source == "real" and not REAL.is_dir():
        pytest.skip("the real corpora in ../shared/data are absent")
    files = sorted(REAL.glob("*.opus"))[::100]
    samples = (
        np.concatenate([read_audio(path, max_s=30) for path in files]) if source == "real" else make_speech()
    )
    # Praat centres its frames on the sound, so at this length they fall where ours do.
    samples = samples[: len(samples) // 160 * 160 - 159]
    tracks = formants.track_formants(samples)
    praat = parselmouth.Sound(samples.astype(float), 16000).to_formant_burg(0.01)
    times_s = formants.WINDOW_S / 2 + formants.STEP_S * np.flatnonzero(tracks.is_vowel)
    praat_hz = np.array(
        [[praat.get_value_at_time(number, at_s) for number in (1, 2, 3, 4)] for at_s in times_s]
    )
    relative_errors = np.abs(tracks.frequencies_hz[tracks.is_vowel] / praat_hz - 1)
    assert len(relative_errors) > 200
    assert (np.nanmedian(relative_errors, 0) < 0.01).all()
    assert (relative_errors < 0.05).mean() > 0.9


def test_noise_and_silence_are_not_vowels():
    noise = np.random.default_rng(0).normal(0, 0.1, 64000)
    assert not formants.track_formants(noise).is_vowel.any()
    assert not formants.track_formants(np.zeros(16000)).is_vowel.any()
    with pytest.raises(TooLittleSpeech, match="voiced"):
        VoiceFeatureExtractor()(noise)


@pytest.mark.parametrize(("bandwidths", "deltas", "width"), [(0, 0, 4), (1, 0, 8), (0, 1, 8), (1, 1, 12)])
def test_formant_options_set_the_feature_width(bandwidths, deltas, width):
    features = VoiceFeatureExtractor(formant_bandwidths=bandwidths, formant_deltas=deltas).systems[
        "formants"
    ](make_speech())
    assert features.shape[1] == width
    assert np.isfinite(features).all()


def test_cepstra_have_deltas_and_ignore_gain_and_frequency_response():
    samples = make_speech()
    features = mfcc.compute_mfcc(samples)
    assert features.shape == (1 + (len(samples) - 320) // 160, 36)
    assert mfcc.compute_deltas(np.arange(9.0)[:, None] * 3)[2:-2] == pytest.approx(3)
    assert mfcc.compute_mfcc(samples / 1000) == pytest.approx(features, abs=0.01)
    low_passed = mfcc.compute_mfcc(signal.lfilter([1, 0.6], [1], samples))
    centred = CepstralGmmUbm.stack_frames([low_passed]) - CepstralGmmUbm.stack_frames([features])
    assert np.abs(centred).mean() < np.abs(low_passed - features).mean() / 4


@pytest.mark.parametrize("gain", [1, 0.05])
@pytest.mark.parametrize("cut_hz", [2000, 4000, 6000, 8000])
def test_bandwidth_matches_the_cutoff(cut_hz, gain):
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(0, 0.1 * gain, 48000))
    samples = np.round(np.fft.irfft(spectrum[: 3 * cut_hz + 1], 48000) * 32768) / 32768
    assert acoustics.measure_bandwidth_hz(samples) == pytest.approx(cut_hz, abs=250)


def test_the_telephone_band_makes_a_call_and_a_wide_recording_alike():
    samples = make_speech()
    call = signal.resample_poly(signal.resample_poly(samples, 1, 2), 2, 1)

    def compute_distance(prepare):
        return np.abs(mfcc.compute_mfcc(prepare(samples)) - mfcc.compute_mfcc(prepare(call))).mean()

    assert compute_distance(acoustics.filter_to_telephone_band) < compute_distance(np.asarray) / 20


def test_chunks_cover_all_samples():
    for count in np.random.default_rng(0).integers(48000, 480001, 200).tolist():
        sizes = list(map(len, speech_extraction.split_into_chunks(np.empty(count, np.int8))))
        assert sum(sizes) == count
        assert set(sizes[:-1]) <= {48000}
        assert 24000 <= sizes[-1] < 72000
        assert len(sizes) <= 10


def test_pauses_are_not_speech_and_a_long_recording_is_not_read_to_its_end(tmp_path):
    samples = make_speech()
    soundfile.write(tmp_path / "a.wav", np.tile(np.pad(samples, 80000), 5), 16000)
    net_s = speech_extraction.get_duration_s(speech_extraction.remove_non_speech(samples))
    whole, part = (
        speech_extraction.read_speech(tmp_path / "a.wav", 120),
        speech_extraction.read_speech(tmp_path / "a.wav", 5),
    )
    assert (whole.is_whole, part.is_whole) == (True, False)
    assert speech_extraction.get_duration_s(whole.speech) == pytest.approx(5 * net_s, rel=0.1)
    assert 5 < speech_extraction.get_duration_s(part.speech) < 3 * net_s
