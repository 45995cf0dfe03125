"""The report of a model's worst utterances."""

from fl_app.federation.site.error_analysis import format_error_analysis
from fl_app.federation.site.hypothesis_store import ScoredUtterance, StoredHypotheses
from fl_app.scoring.error_counts import ErrorCounts


def make_hypotheses(reference, hypothesis):
    attributes = dict.fromkeys(("speaker", "gender", "age", "accent"), "")
    utterance = ScoredUtterance(id="a", said=reference, heard=hypothesis, **attributes)
    return StoredHypotheses(model="federated", weights_hash="", test_fingerprint="", lines=[utterance])


def test_the_alignment_shows_the_errors_that_were_signed():
    hypotheses = make_hypotheses("be quiet for a moment", "be cars a full moment")
    assert hypotheses.count_errors() == [ErrorCounts(words=5, substitutions=1, deletions=1, insertions=1)]
    marks = format_error_analysis(hypotheses, 10).split("\n\n")[1].splitlines()[-1]
    assert sorted(marks.split()) == ["D", "I", "S"]


def test_a_model_without_errors_gets_one_sentence():
    assert "made no errors" in format_error_analysis(make_hypotheses("be quiet", "be quiet"), 10)
