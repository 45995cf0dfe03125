import pytest

from fl_app.errors import UserError
from fl_app.federation.host.run_store import resolve_run_id

RUN_IDS = ["test-0123456789ab", "test2-0123456789ab", "reference-0f3a9c1b77de", "reference-0e0000000000"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("reference-0e0000000000", "reference-0e0000000000"),
        ("reference-0f", "reference-0f3a9c1b77de"),
        ("test2", "test2-0123456789ab"),
        ("test", "test-0123456789ab"),  # A job name takes precedence over a prefix.
    ],
)
@pytest.mark.parametrize("allow_partial_name", [True, False])
def test_an_id_a_job_name_or_a_unique_prefix_identifies_a_run(query, expected, allow_partial_name):
    assert resolve_run_id(RUN_IDS, query, allow_partial_name=allow_partial_name) == expected


@pytest.mark.parametrize("query", ["ref", "reference", "reference-0"])
def test_an_ambiguous_query_lists_only_the_matches(query):
    with pytest.raises(UserError, match=r"one of: reference-0f3a9c1b77de, reference-0e0000000000\.$"):
        resolve_run_id(RUN_IDS, query)


def test_a_partial_job_name_can_be_disallowed():
    assert resolve_run_id(["test2-0123456789ab"], "test") == "test2-0123456789ab"
    with pytest.raises(UserError, match="There is no run test"):
        resolve_run_id(["test2-0123456789ab"], "test", allow_partial_name=False)


@pytest.mark.parametrize("query", ["", "0123456789ab", "other"])
def test_a_query_without_a_match_lists_the_runs(query):
    with pytest.raises(UserError, match="Found: test-0123456789ab"):
        resolve_run_id(RUN_IDS[:1], query)
