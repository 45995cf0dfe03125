import csv
import json

import jiwer
import pytest
from scipy.stats import mannwhitneyu

from fl_app.corpus.load import Corpus
from fl_app.corpus.utterance import Utterance
from fl_app.evaluation.compare import evaluate_recognisers
from fl_app.evaluation.results import Evaluation
from fl_app.evaluation.test_set import EvaluationSet
from fl_app.recognition.recogniser import BatchLimits, Recogniser, TranscriptSegment, Word
from tests.evaluation.helpers import write_probe_corpus
from tests.media import stack_channels
from tests.sample_audio import BASE, SPEECH, WATER, WHISPER, needs_speech, read_probe_clip, write_audio


class ConstantRecogniser(Recogniser):
    """Outputs `text` for every chunk."""

    def __init__(self, text):
        self.name = self.hash = text

    def load_model(self):
        return BatchLimits(0)

    def transcribe_chunks(self, chunks):
        return [TranscriptSegment(0, 1, [Word(word, 0, 1, 1) for word in self.name.split()]) for _ in chunks]


def test_words_duplicated_on_two_channels_count_once(tmp_path):
    path = write_audio(tmp_path / "a.wav", stack_channels(read_probe_clip(), read_probe_clip(0)))
    test_set = EvaluationSet("calls", "en", [Utterance("a", str(path), "the red car")])
    assert {
        score.wer for score in evaluate_recognisers([test_set], [ConstantRecogniser("the red car")]).scores
    } == {0}


def test_metrics_match_jiwer_and_scipy(tmp_path):
    texts = {
        "one": ["the red car"] * 6 + ["the red bus stops"] * 6,
        "two": ["the red car", "a red van"],
        "drei": ["das ist nicht the car"],
    }
    test_sets = []
    for name, references in texts.items():
        rows = [f"{text},s{index},{'f' if index < 6 else 'm'}" for index, text in enumerate(references)]
        test_sets.append(
            EvaluationSet.from_utterances(name, list(Corpus(write_probe_corpus(tmp_path / name, rows))))
        )
    models = ["the red car", "blue"]
    evaluation = evaluate_recognisers(test_sets, list(map(ConstantRecogniser, models)))

    scores = {(score.label, score.group, score.model): score for score in evaluation.scores}
    all_texts = [text for references in texts.values() for text in references]
    totals = {"en": all_texts[:-1], "de": texts["drei"], "all corpora": all_texts}
    for label, references in (texts | totals).items():
        for model in models:
            hypotheses = [model] * len(references)
            assert scores[label, None, model].wer == pytest.approx(jiwer.wer(references, hypotheses))
            assert scores[label, None, model].cer == pytest.approx(jiwer.cer(references, hypotheses))
    groups = {key[:2]: score.wer for key, score in scores.items() if key[1] and key[2] == models[0]}
    assert groups == {("one", "gender: female"): 0, ("one", "gender: male"): 0.5}

    differences = {difference.label: difference for difference in evaluation.differences}
    first = differences["one"]
    assert (first.verdict, first.unit, first.units) == ("worse", "speaker", 12)
    assert first.difference == pytest.approx(30 / 42)
    assert first.interval[0] < first.difference < first.interval[1]
    assert (differences["two"].verdict, differences["two"].interval) == ("undecided", None)
    rates = ([scores[name, None, model].wer for name in texts] for model in reversed(models))
    assert (evaluation.mann_whitney[0].u, evaluation.mann_whitney[0].p) == pytest.approx(mannwhitneyu(*rates))


@pytest.mark.usefixtures("wav2vec2", "whisper")
def test_command_writes_html_and_csv(analyst, browser, tmp_path):
    corpus_directory = write_probe_corpus(tmp_path / "<b>calls", [f"{WATER},ann,", "lost words,bob,"])
    output_directory = tmp_path / "out"
    (corpus_directory / "1.wav").unlink()
    output = analyst(
        "evaluate",
        corpus_directory,
        "--model",
        BASE,
        "--model",
        WHISPER,
        "--out",
        output_directory,
        "--snr",
        -20,
        -20,
    )
    assert "Scored as deletions" in output.err and "25.0%" in output.out
    wers = {
        (score.condition, score.model): score.wer
        for score in Evaluation.read(output_directory).scores
        if score.corpus
    }
    assert wers["clean", BASE] == wers["clean", WHISPER] == 0.25 and wers["noisy", BASE] > 0.5
    rows = list(csv.DictReader((output_directory / "scores.csv").read_text("utf-8-sig").splitlines()))
    assert (rows[0]["corpus"], rows[0]["wer"], rows[0]["deletions"]) == ("<b>calls", "0.25", "2")

    page = browser.new_context(offline=True).new_page()
    page.goto((output_directory / "evaluation.html").as_uri())
    first = page.locator("#rates tbody tr").first.inner_text()
    assert "<b>calls" in first and "25.0%" in first and "could not be read" in page.inner_text(".alert")


@needs_speech
@pytest.mark.parametrize("language", ["de", "fr", "es", "it", "pt", "pl", "ro"])
def test_corpus_language_is_detected(language):
    utterances = Corpus(SPEECH / f"common-voice-{language}").parts().test
    assert EvaluationSet.from_utterances("a", utterances).language == language


@pytest.mark.usefixtures("wav2vec2")
def test_only_the_test_split_is_scored(analyst, tmp_path):
    write_probe_corpus(tmp_path / "train", ["other words,ann,"])
    write_probe_corpus(tmp_path / "test", [f"{WATER},bob,"])
    evaluation = json.loads(analyst("evaluate", tmp_path, "--model", BASE, "--clean-only", "--json").out)
    assert {(score["words"], score["wer"]) for score in evaluation["scores"]} == {(6, 0)}
