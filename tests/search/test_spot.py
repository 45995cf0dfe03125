import csv
import json
import time
from timeit import timeit

import numpy as np
import pytest

from fl_app.audio.segment import AudioSegment
from fl_app.corpus.utterance import Utterance
from fl_app.models.alphabet import Alphabet
from fl_app.recognition import Transcript
from fl_app.recognition.ctc_decoding import build_words, decode_greedily
from fl_app.recognition.ctc_recogniser import CtcRecogniser
from fl_app.recognition.recogniser import Posteriors, TranscriptSegment, Word
from fl_app.search import Spotter
from fl_app.search.detection_metrics import DetectionCounts, DetectionScorer
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE
from tests.lm.helpers import build_log_probs
from tests.sample_audio import BASE, WATER, make_silence, read_probe_clip, write_audio
from tests.subwords import SUBWORDS

ALPHABET = Alphabet().add_characters(CHARACTERS_BY_LANGUAGE["en"])


def build_ambiguous_transcript(hypothesis, alternative):
    """Each character of `hypothesis` has probability 0.7, and that of `alternative` 0.3."""
    rows = []
    for first, second in zip(ALPHABET.encode(hypothesis), ALPHABET.encode(alternative), strict=True):
        character_probs, blank_probs = np.full((2, len(ALPHABET.tokens)), 1e-7)
        character_probs[second], blank_probs[ALPHABET.blank_id] = 0.3, 1
        character_probs[first] += 0.7
        rows += [character_probs, blank_probs]
    posteriors = Posteriors(ALPHABET, 10, 0.02, np.log(rows))
    words = build_words(posteriors, decode_greedily(ALPHABET, posteriors.log_probs_TV))
    return Transcript(path="a", seconds=20, segments=[TranscriptSegment(10, 20, words, None, posteriors)])


def find_hits(transcript, *keywords, **options):
    return next(Spotter(keywords, **options).search([transcript]))[1]


def test_a_misspelt_name_is_found_in_the_posteriors():
    transcript = build_ambiguous_transcript("ask for okancwo now", "ask for okonkwo now")
    (hit,) = find_hits(transcript, "Okonkwo", "harbour")
    assert (hit.keyword, hit.found_in, hit.context) == ("Okonkwo", "posteriors", "ask for okancwo now")
    assert (hit.start, hit.end) == (10.32, 10.58)
    assert find_hits(transcript, "Okonkwo", threshold=None) == []


@pytest.mark.parametrize(("alternative", "hit_count"), [("on", 1), ("er", 0)])
def test_a_name_is_found_in_subword_posteriors_in_any_tokenization(alternative, hit_count):
    frames = ["▁the", "▁", "o", "k", {"in": 0.7, alternative: 0.3}, "k", "w", {"a": 0.6, "o": 0.4}, "▁cat"]
    posteriors = Posteriors(SUBWORDS, 10, 0.08, build_log_probs(frames, SUBWORDS))
    words = build_words(posteriors, decode_greedily(SUBWORDS, posteriors.log_probs_TV))
    transcript = Transcript(path="a", segments=[TranscriptSegment(10, 20, words, None, posteriors)])
    hits = [(hit.context, hit.start, hit.end) for hit in find_hits(transcript, "Okonkwo")]
    assert hits == [("the okinkwa cat", 10.16, 10.64)] * hit_count


def test_similar_word_with_high_confidence_is_not_a_hit():
    assert find_hits(build_ambiguous_transcript("the cart is here", "the cart is here"), "card") == []


def test_a_word_is_one_hit_and_a_phrase_does_not_span_a_long_pause():
    (hit,) = find_hits(build_ambiguous_transcript("two harbours", "two harbours"), "harbour")
    assert hit.found_in == "transcript" and hit.confidence > 0.99
    for pause_s, count in ((0.2, 1), (9, 0)):
        words = [Word("Fire,", 0, 1, 0.9), Word("brigades!", 1 + pause_s, 2 + pause_s, 0.8)]
        transcript = Transcript(path="a", segments=[TranscriptSegment(0, 20, words, "en")])
        assert len(find_hits(transcript, "fire brigade")) == count


def score_detection(references, hypothesis):
    """`references` has (start, end, text) items, and `hypothesis` has (start, word) items."""
    words = [Word(word, start, start + 0.2, 1) for start, word in hypothesis]
    end_s = max(end for _, end, _ in references)
    transcript = Transcript(path="a", seconds=end_s, segments=[TranscriptSegment(0, end_s, words)])
    rows = [Utterance("", "a", text, segment=AudioSegment(start, end)) for start, end, text in references]
    scorer = DetectionScorer(rows, Spotter(["harbour"]))
    scorer.score_hits(transcript, find_hits(transcript, "harbour"))
    return scorer.detection


def test_hit_counts_in_any_overlapping_utterance():
    references = [(40, 50, "no"), (12, 14, "no"), (10, 30, "harbour"), (2, 4, "harbour"), (60, 70, "harbour")]
    hypothesis = [(start, "harbour") for start in (4.4, 7, 20, 35, 39.4)]
    assert score_detection(references, hypothesis) == DetectionCounts(
        said=3, found=2, false_alarms=1, seconds=42
    )


def test_scoring_time_is_linear_in_recording_length():
    def check_counts(count):
        starts = range(0, 4 * count, 4)
        counts = score_detection(
            [(start, start + 2, "harbour") for start in starts], [(start, "harbour") for start in starts]
        )
        assert counts == DetectionCounts(said=count, found=count, seconds=2 * count)

    def measure_cpu_s(count):
        return timeit(lambda: check_counts(count), timer=time.process_time, number=1)

    check_counts(1)  # Loads the dictionary.
    assert measure_cpu_s(16_000) < 64 * measure_cpu_s(1000)


@pytest.fixture
def spot_arguments(tmp_path, wav2vec2):
    write_audio(tmp_path / "in/=<img src=x>.wav", make_silence(4), read_probe_clip())
    write_audio(tmp_path / "in/b.wav", read_probe_clip())
    rows = f"file_name,text\n=<img src=x>.wav,{WATER}\nb.wav,please bring me some bread\n"
    (tmp_path / "in/metadata.csv").write_text(rows)
    (tmp_path / "list.txt").write_text("Waters\nbread\n<i>tea</i>\nbrought me\n")
    return ("spot", tmp_path / "in", "--model", BASE, "--keywords", tmp_path / "list.txt")


def test_hits_are_counted_against_references(analyst, spot_arguments, tmp_path, monkeypatch):
    output = analyst(*spot_arguments, "--json", "--references", tmp_path / "in", "--out", tmp_path / "out")
    lines = list(map(json.loads, output.out.splitlines()))
    assert [line["keyword"] for line in lines] == ["brought me", "Waters"] * 2
    assert lines[1]["start"] - lines[3]["start"] == pytest.approx(4, abs=0.05)
    assert lines[1]["context"] == WATER and 0.5 < lines[1]["confidence"] <= 1
    detection = json.loads((tmp_path / "out/hits.json").read_text())["detection"]
    seconds = 4 + 2 * len(read_probe_clip()) / 16000
    assert (detection["said"], detection["found"], detection["false_alarms"]) == (4, 3, 1)
    assert detection["false_alarms_per_hour"] == pytest.approx(3600 / seconds) and "75.0%" in output.err

    monkeypatch.setattr(CtcRecogniser, "load_model", None)  # A new list needs no model.
    (tmp_path / "list.txt").write_text("cold")
    assert analyst(*spot_arguments).out.count("  cold  ") == 2


def test_a_click_plays_the_hit(analyst, spot_arguments, browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "in")
    analyst("spot", "=<img src=x>.wav", "b.wav", *spot_arguments[2:], "--out", tmp_path / "out")
    rows = list(csv.DictReader((tmp_path / "out/hits.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == 4 and rows[0]["path"] == "'=<img src=x>.wav"

    page, browser_errors = browser.new_context(offline=True).new_page(), []
    for event in ("console", "pageerror"):
        page.on(event, lambda message: browser_errors.append(str(message)))
    page.goto((tmp_path / "out/hits.html").as_uri())
    assert "=<img src=x>.wav" in page.inner_text("#hits") and "<i>tea</i>" in page.inner_text(".note")
    assert page.locator("img, i").count() == 0
    page.select_option("#keyword", "Waters")
    assert page.locator("mark:visible").all_inner_texts() == ["water", "water"]
    page.locator("button:visible").first.click()
    wait_for_playback = "player => new Promise(done => player.ontimeupdate = () => done(player.currentSrc))"
    assert page.locator("#player").evaluate(wait_for_playback).endswith("clips/2.flac") and not browser_errors

    clip = analyst("transcribe", tmp_path / "out/clips/2.flac", "--model", BASE)
    assert clip.out.endswith("cold water\n")


def test_a_hit_counts_only_against_a_reference_of_its_channel():
    segments = [TranscriptSegment(0, 4, [Word("harbour", 1, 2, 1, 2)], "en", channel=2)]
    transcript = Transcript(path="a", seconds=4, segments=segments)
    rows = [
        Utterance("", "a", text, segment=AudioSegment(0, 4, index))
        for index, text in enumerate(["harbour", "no"])
    ]
    scorer = DetectionScorer(rows, Spotter(["harbour"]))
    scorer.score_hits(transcript, find_hits(transcript, "harbour"))
    assert scorer.detection == DetectionCounts(said=1, found=0, false_alarms=1, seconds=4)
