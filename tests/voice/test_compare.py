"""`fedasr voice compare`."""

import hashlib
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from scipy.signal import oaconvolve, resample_poly

from fl_app.errors import UserError
from fl_app.voice.messages import describe_likelihood_ratio
from tests.voice.voices import write_onnx, write_recording

NOISE = np.random.default_rng(0).normal(size=320000)


@pytest.fixture
def compare(run_voice, known, system):
    def compare_files(questioned, *options, known=known, system=system):
        result = list(
            map(
                json.loads,
                run_voice("compare", known, questioned, "--system", system, "--json", *options).splitlines(),
            )
        )
        return result if questioned.is_dir() else result[0]

    return compare_files


@pytest.fixture
def genuine(tmp_path):
    return write_recording(tmp_path / "files/own.wav", "male", 18, slice(11, 14))


def write_transformed(file, transform, rate_hz=16000):
    soundfile.write(path := file.with_name("changed.wav"), transform(soundfile.read(file)[0]), rate_hz)
    return path


def add_reverberation(samples):
    reverberant = oaconvolve(samples, NOISE[:12000] * np.logspace(0, -3, 12000))[: len(samples)]
    return reverberant / np.abs(reverberant).max()


def test_a_ratio_is_reported_with_hashes_and_metrics(compare, run_voice, known, genuine, system):
    result = compare(genuine)
    low, high = result["validation"]["log10_lr_bounds"]
    assert low < 0 < result["log10_lr"] <= high < np.log10(30 + 1)
    text = run_voice("compare", known, genuine, "--system", system)
    for role, file in {"known": known, "questioned": genuine}.items():
        assert result[role]["sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()
        assert 5 < result[role]["speech_s"] <= soundfile.info(file).duration
        assert result[role]["sha256"] in text
    assert f"ratio {result['log10_lr']:+.2f}" in text
    assert f"Cllr {result['validation']['figures']['cllr']:.3f}" in text
    assert not re.search(r"\b(same|match|identical|identified)", text + json.dumps(result["statement"]), re.I)
    assert compare(write_transformed(genuine, lambda samples: samples / 3))["log10_lr"] == pytest.approx(
        result["log10_lr"], abs=0.1
    )


def test_a_directory_is_ranked(compare, genuine):
    write_recording(genuine.with_name("a-other.wav"), "male", 25, slice(11, 14))
    write_recording(genuine.with_name("b-short.wav"), "male", 18, slice(11, 12))
    genuine.with_name("c-broken.mp3").write_text("no sound")
    result = compare(genuine.parent)
    assert [(entry["questioned"]["path"].rpartition("/")[2], entry["rank"]) for entry in result] == [
        ("own.wav", 1),
        ("a-other.wav", 2),
        ("b-short.wav", None),
        ("c-broken.mp3", None),
    ]
    assert result[1]["is_at_bound"]
    assert result[1]["log10_lr"] == result[1]["validation"]["log10_lr_bounds"][0] < 0
    assert "by chance" in result[0]["cautions"][-1]


@pytest.mark.parametrize(
    ("transform", "rate_hz", "reason"),
    [
        (lambda samples: samples[:32000], 16000, "too little speech"),
        (lambda samples: samples[:1], 16000, "too little speech: 0.0 s"),
        (np.zeros_like, 16000, "too little speech: 0.0 s"),
        (lambda samples: NOISE / 10, 16000, "too little"),
        (lambda samples: np.tile(samples, 3), 16000, "validated duration.*--trim"),
        (lambda samples: resample_poly(samples, 1, 2), 8000, "bandwidth of"),
        (lambda samples: np.clip(samples / samples.std(), -1, 1), 16000, "clipping"),
        (add_reverberation, 16000, "echo or noise"),
        (lambda samples: samples + NOISE[: len(samples)] * samples.std(), 16000, "echo or noise"),
    ],
)
def test_outside_the_validation_there_is_no_ratio(compare, known, genuine, transform, rate_hz, reason):
    transformed = write_transformed(genuine, transform, rate_hz)
    for role, result in {
        "questioned": compare(transformed),
        "known": compare(known, known=transformed),
    }.items():
        assert result["log10_lr"] is None
        assert re.match(f"The {role} recording has .*{reason}", result["reasons"][0])


def test_the_options_that_a_rejection_suggests_give_a_ratio(compare, genuine):
    trimmed = compare(write_transformed(genuine, lambda samples: np.tile(samples, 3)), "--trim")
    assert trimmed["log10_lr"] > 0
    assert trimmed["questioned"]["used_s"] < trimmed["questioned"]["speech_s"] / 1.5
    narrowband = write_transformed(genuine, lambda samples: resample_poly(samples, 1, 2), 8000)
    assert "--condition telephone" in compare(narrowband)["reasons"][0]
    assert compare(narrowband, "--condition", "telephone")["log10_lr"] is not None
    assert compare(genuine, "--condition", "telephone")["log10_lr"] is None


def test_lengths_that_too_few_speakers_had_give_no_ratio(compare, genuine, system, tmp_path):
    stored = json.loads((system / "system.json").read_text())
    del stored["conditions"]["recorded"]["cells"][1:]
    (shutil.copytree(system, tmp_path / "system") / "system.json").write_text(json.dumps(stored))
    assert "Too few speakers" in compare(genuine, system=tmp_path / "system")["reasons"][0]
    trimmed = compare(genuine, "--trim", system=tmp_path / "system")
    assert [trimmed[role]["used_s"] for role in ("known", "questioned")] == [3, 3]


def test_a_recording_is_not_compared_with_itself(compare, known, tmp_path):
    for options in ([], ["--known-channel", 1]):
        result = compare(shutil.copy(known, tmp_path / "a.wav"), *options)
        assert result["reasons"] == ["The two files are copies of one recording."]


def test_differing_channels_need_a_selection(compare, genuine):
    other = soundfile.read(write_recording(genuine.with_name("b.wav"), "male", 25, slice(11, 14)))[0]
    call = write_transformed(genuine, lambda samples: np.column_stack([other[: len(samples)], samples]))
    mixed = compare(call)
    assert mixed["log10_lr"] is None
    assert "--questioned-channel" in mixed["reasons"][0]
    assert compare(call, "--questioned-channel", 2)["log10_lr"] == compare(genuine)["log10_lr"]
    assert compare(call, "--questioned-channel", 1)["log10_lr"] < 0
    for channel, message in {3: "no channel 3", 0: "1 or more"}.items():
        with pytest.raises(UserError, match=message):
            compare(call, "--questioned-channel", channel)


@pytest.mark.parametrize("gain", [1, 0.5, 0])
def test_channels_with_one_signal_need_no_selection(compare, genuine, gain):
    stereo = write_transformed(genuine, lambda samples: np.column_stack([samples, gain * samples]))
    assert compare(stereo)["log10_lr"] == pytest.approx(compare(genuine)["log10_lr"], abs=0.1)


def test_only_the_validated_model_and_arrays_are_accepted(compare, workspace, genuine, system, tmp_path):
    moved = shutil.copy(workspace / "model.onnx", tmp_path)
    assert compare(genuine, "--embedding", moved) == compare(genuine)
    with pytest.raises(UserError, match="speaker model that was validated"):
        compare(genuine, "--embedding", write_onnx(tmp_path / "b.onnx", ["B", "T", 80], seed=1))
    copy = shutil.copytree(system, tmp_path / "system")
    (copy / "system.safetensors").write_bytes((system / "system.safetensors").read_bytes()[:-1] + b"x")
    with pytest.raises(UserError, match="the file that was validated"):
        compare(genuine, system=copy)
    (copy / "system.json").write_text(
        (system / "system.json").read_text().replace('"format": 1', '"format": 2')
    )
    with pytest.raises(UserError, match="newer fedasr"):
        compare(genuine, system=copy)


def test_invalid_arguments_raise_user_errors(compare, genuine, tmp_path):
    (tmp_path / "empty").mkdir()
    for questioned, options, overrides, message in [
        (tmp_path / "absent.wav", [], {}, "no such file"),
        (genuine, [], {"known": tmp_path / "absent.wav"}, "no such file"),
        (tmp_path / "empty", [], {}, "found none"),
        (genuine, [], {"system": tmp_path}, "expected system.json"),
        (genuine, ["--page", genuine], {}, "already exists"),
    ]:
        with pytest.raises(UserError, match=message):
            compare(questioned, *options, **overrides)


def test_the_statement_names_the_supported_hypothesis():
    assert re.search(
        r"about 130 times more probable if .* known speaker than if .* another",
        describe_likelihood_ratio(2.1, False),
    )
    assert re.search(
        r"about 20 times more probable if .* another .* than if .* known",
        describe_likelihood_ratio(-1.3, False),
    )
    assert re.search(r"about as probable .* no stronger", describe_likelihood_ratio(0, True))


def test_a_comparison_imports_no_slow_library():
    blocked = "import sys; sys.modules.update(dict.fromkeys(['torch', 'sklearn', 'scipy', 'transformers']))"
    subprocess.run([sys.executable, "-c", f"{blocked}; import fl_app.voice.text_report"], check=True)
