"""A model's own `language_model/` directory."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from fl_app.common.files import hash_file
from fl_app.models.hub import download_snapshot
from fl_app.recognition import BeamSettings, Options, open_recogniser
from fl_app.recognition.recogniser import Posteriors, TranscriptSegment
from tests.lm.helpers import CATS, ENGLISH, build_arpa_text, build_log_probs
from tests.mock_hub import HUB_ID, enable_denying_proxy, serve_hub
from tests.tiny import build_tiny_checkpoint

pytest.importorskip("ctc_beam_decoder", reason="the `lm` extra is not installed")

# KenLM's `build_binary` wrote this from `built(CATS)`, with the words in upper case.
BINARY_PATH = Path(__file__).parents[1] / "lm/cats_upper.binary"


def decode_ambiguous_frames(recogniser):
    """Acoustically, the second word is `cut` rather than `cat`."""
    frames = Posteriors(ENGLISH, 0, 0.02, build_log_probs([*"the|c", {"a": 0.4, "u": 0.6}, *"t|sat"]))
    return recogniser.rescore(TranscriptSegment(0, 1, [], posteriors=frames)).text


@pytest.fixture
def lm_directory(tmp_path):
    build_tiny_checkpoint()[0].save(tmp_path / "model")
    (directory := tmp_path / "model/language_model").mkdir()
    (directory / "attrs.json").write_text('{"alpha": 0.5, "beta": 1.5, "unk_score_offset": -10.0}')
    (directory / "unigrams.txt").write_text("\n".join(sorted(set(" ".join(CATS).upper().split()))))
    (directory / "3gram.arpa").write_text(build_arpa_text(CATS))
    return directory


@pytest.mark.parametrize("name", ["3gram.arpa", "3gram.bin"])
def test_bundled_lm_is_used_with_its_own_weights(lm_directory, name):
    if name.endswith(".bin"):
        shutil.copy(BINARY_PATH, lm_directory / name)
    recogniser = open_recogniser(lm_directory.parent)
    assert recogniser.lm_hash == hash_file(lm_directory / name)
    assert decode_ambiguous_frames(recogniser) == "the cat sat"
    (lm_directory / "attrs.json").write_text('{"alpha": 0}')
    assert decode_ambiguous_frames(open_recogniser(lm_directory.parent)) == "the cut sat"
    options = Options(beam=BeamSettings(alpha=0.5))
    assert decode_ambiguous_frames(open_recogniser(lm_directory.parent, options)) == "the cat sat"


def test_options_override_the_bundled_lm(lm_directory, tmp_path):
    (arpa := tmp_path / "other.arpa").write_text(build_arpa_text(["the cut sat"]))
    assert decode_ambiguous_frames(open_recogniser(lm_directory.parent, Options(lm=arpa))) == "the cut sat"
    assert open_recogniser(lm_directory.parent, Options(use_bundled_lm=False)).lm_hash is None


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"3gram.arpa": "\\data\\\n"}, "3gram.arpa"),
        ({"4gram.arpa": ""}, "found 3gram.arpa, 4gram.arpa"),
        ({"3gram.bin": "mmap lm truncated"}, "KenLM cannot load"),
        ({"3gram.bin": "", "unigrams.txt": ""}, "unigrams.txt: expected the words"),
        ({"3gram.bin": "", "unigrams.txt": "да\nнет"}, "found 0 such words among 2"),
        ({"attrs.json": json.dumps({"alpha": "high"})}, "attrs.json: invalid"),
    ],
)
def test_unusable_lm_is_reported(lm_directory, caplog, files, reason):
    for name, content in files.items():
        (lm_directory / name).write_text(content, encoding="utf-8")
    assert open_recogniser(lm_directory.parent).lm_hash is None
    assert "decoding greedily" in caplog.text and reason in caplog.text


def test_missing_extra_is_reported(lm_directory, caplog, monkeypatch):
    monkeypatch.setitem(sys.modules, "ctc_beam_decoder", None)
    assert open_recogniser(lm_directory.parent).lm_hash is None
    assert "The `lm` extra is not installed" in caplog.text


def test_lm_is_downloaded_once_and_only_for_transcription(lm_directory, tmp_path, monkeypatch, caplog):
    shutil.copy(BINARY_PATH, lm_directory / "3gram.bin")
    root = lm_directory.parent
    with serve_hub(monkeypatch, tmp_path / "cache") as hub:
        hub.add_commit({str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*.*")})
        assert not (download_snapshot(HUB_ID) / "language_model").exists()
        hub.denied_names = {"language_model/3gram.bin"}
        assert open_recogniser(HUB_ID).lm_hash is None
        assert "Cannot download language_model/ of some/model: 403" in caplog.text
        hub.denied_names = set()
        assert decode_ambiguous_frames(open_recogniser(HUB_ID)) == "the cat sat"
        assert "language_model/3gram.arpa" not in hub.downloaded_names
        enable_denying_proxy(monkeypatch, hub)
        assert open_recogniser(HUB_ID).lm_hash == hash_file(BINARY_PATH)
        assert hub.requests == []
