"""Which changes of a sum's composition expose a site."""

from hypothesis import given
from hypothesis import strategies as st

from fl_app.federation.site.differencing import Contribution, list_exposed_sites


def make_compositions(max_utterance_count):
    contributions = st.builds(Contribution, st.integers(1, max_utterance_count), st.floats(1e-6, 1))
    return st.dictionaries(st.sampled_from("abcde"), contributions, min_size=1)


@given(make_compositions(10**6), make_compositions(10**6))
def test_exposure_is_symmetric_and_a_repeat_exposes_no_site(first, second):
    assert list_exposed_sites(first, second) == list_exposed_sites(second, first)
    assert list_exposed_sites(first, first) == []


@given(make_compositions(20), make_compositions(20))
def test_a_site_that_joins_or_leaves_is_exposed_however_small(first, second):
    assert first.keys() ^ second.keys() <= set(list_exposed_sites(first, second))


def test_a_small_site_is_exposed_when_it_leaves_large_ones():
    large_sites = {name: Contribution(5000, 0.33) for name in "abc"}
    assert list_exposed_sites(large_sites | {"d": Contribution(20, 0.01)}, large_sites) == ["d"]


def test_the_allowed_change_falls_with_the_square_root_of_the_size():
    def is_exposed(utterance_count, fraction):
        return bool(
            list_exposed_sites(
                {"a": Contribution(utterance_count, 0.5)}, {"a": Contribution(utterance_count, fraction)}
            )
        )

    assert not is_exposed(10, 0.38) and is_exposed(10, 0.37)
    assert not is_exposed(160, 0.38) and is_exposed(160, 0.37)
    assert not is_exposed(1000, 0.46) and is_exposed(1000, 0.44)
