"""Quantization, masking and aggregation weights."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from fl_app.federation.aggregation.cohort import Cohort
from fl_app.federation.aggregation.flat_weights import FlatWeights
from fl_app.federation.aggregation.masking import apply_masks, derive_mask_streams, remove_self_masks
from fl_app.federation.aggregation.quantization import Quantizer, compute_coarse_bound
from fl_app.federation.protocol.replies import SignedStatement, UpdateStatement
from tests.federation.harness import make_tiny_job


def make_cohort(updates, seconds, **job):
    keys = {f"site-{index:02}": X25519PrivateKey.generate() for index in range(len(updates))}
    signed = {
        name: SignedStatement(
            signature="0" * 512,
            statement=UpdateStatement(
                job_hash="0" * 64,
                round=1,
                weights_hash="0" * 64,
                round_key=key.public_key().public_bytes_raw().hex(),
                seconds=size,
                utterances=1,
                largest_changes=[compute_coarse_bound(update[tensor]) for tensor in sorted(update)],
                norm=float(np.linalg.norm(np.concatenate(list(update.values())).astype(float))),
            ),
        )
        for (name, key), update, size in zip(keys.items(), updates, seconds, strict=True)
    }
    return Cohort(make_tiny_job(**job), signed), keys


def encode_updates(cohort, updates):
    return [
        cohort.quantizer.encode_chunk(update, slice(0, update.size), weight, [site])
        for site, (update, weight) in enumerate(
            zip(map(FlatWeights, updates), cohort.aggregation_weights.values(), strict=True)
        )
    ]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(seconds=st.lists(st.integers(1, 10**7), min_size=3, max_size=14), exponent=st.integers(-60, 20))
def test_the_masked_sum_equals_the_unmasked_sum_and_never_overflows(seconds, exponent):
    rng = np.random.default_rng(len(seconds))
    extremes = np.repeat([1, -1], 200)  # Every site at its bound, in the same direction.
    updates = [
        {"w": (np.r_[extremes, rng.uniform(-1, 1, 99)] * 2.0**exponent).astype(np.float32)} for _ in seconds
    ]
    cohort, keys = make_cohort(updates, seconds)
    uploads = encode_updates(cohort, updates)
    exact = np.sum(uploads, axis=0, dtype=np.int64)

    total, full_chunk = np.zeros_like(uploads[0]), slice(0, 499)
    for index, (name, values) in enumerate(zip(keys, uploads, strict=True)):
        apply_masks(values, full_chunk, derive_mask_streams(name, keys[name], bytes([index]) * 32, cohort))
        total += values
    assert not np.array_equal(total, exact)
    remove_self_masks(total, full_chunk, [bytes([index]) * 32 for index in range(len(uploads))])
    np.testing.assert_array_equal(total, exact)

    mean = sum(
        weight * update["w"]
        for weight, update in zip(cohort.aggregation_weights.values(), updates, strict=True)
    )
    applied = np.zeros(499, np.float32)
    cohort.quantizer.apply_sum(FlatWeights({"w": applied}), full_chunk, total)
    assert np.abs(applied - mean).max() <= len(seconds) * cohort.quantizer.scales[0]
    assert max(cohort.nominal_weights.values()) <= sum(cohort.nominal_weights.values()) / 2
    assert sum(cohort.aggregation_weights.values()) == pytest.approx(1)


def test_an_upload_is_uniform_even_without_its_self_mask():
    updates = [{"w": np.full(700_000, 0.001, np.float32)}] * 3
    cohort, keys = make_cohort(updates, [1, 1, 1])
    values = encode_updates(cohort, updates)[0]

    def compute_chi_square(counts):
        return ((counts - counts.mean()) ** 2 / counts.mean()).sum()

    def is_uniform():
        raw = values.view(np.uint8).astype(int)
        pairs = np.bincount(256 * raw[::2] + raw[1::2], minlength=65536)
        # Each bound lies seven standard deviations above the mean.
        return (
            compute_chi_square(np.bincount(raw, minlength=256)) < 255 + 7 * 23
            and compute_chi_square(pairs) < 65535 + 7 * 362
        )

    assert not is_uniform()
    streams = derive_mask_streams("site-00", keys["site-00"], bytes(32), cohort)
    chunks = slice(0, 350_000), slice(350_000, 700_000)
    for chunk in chunks:
        apply_masks(values[chunk], chunk, streams)
    assert is_uniform()
    for chunk in chunks:
        remove_self_masks(values[chunk], chunk, [bytes(32)])
    assert is_uniform()


@pytest.mark.parametrize("value", [0.03, -0.5, 100.25])
def test_stochastic_rounding_is_unbiased(value):
    values = Quantizer(np.dtype("i1"), [1.0]).encode_chunk(
        FlatWeights({"w": np.full(400_000, value, np.float32)}), slice(0, 400_000), 1, [0]
    )
    assert values.mean() == pytest.approx(value, abs=0.003)


@settings(derandomize=True, max_examples=100)
@given(st.floats(2.0**-100, 2.0**60, width=32))
def test_the_coarse_bound_is_at_most_25_percent_above_the_maximum(value):
    assert value <= compute_coarse_bound(np.array([-value, 0], np.float32)) <= 1.25 * value


def test_a_dominant_site_is_capped_and_the_others_keep_their_ratio():
    updates = [{"w": np.ones(1, np.float32)}] * 3
    assert list(make_cohort(updates, [10**6, 4, 3])[0].aggregation_weights.values()) == pytest.approx(
        [5 / 12, 4 / 12, 3 / 12]
    )


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 10**6), st.floats(1e-3, 1e3)), min_size=3, max_size=8))
def test_no_site_that_may_upload_has_more_than_half_of_the_squared_norm(sites):
    seconds, norms = zip(*sites, strict=True)
    cohort, _ = make_cohort([{"w": np.full(1, norm, np.float32)} for norm in norms], seconds)
    squares = {
        name: (weight * norm) ** 2
        for (name, weight), norm in zip(cohort.aggregation_weights.items(), norms, strict=True)
    }
    for name, square in squares.items():
        assert cohort.can_hide(name) == (square <= sum(squares.values()) / 2 * (1 + 1e-5))


def test_a_tensor_that_too_few_sites_changed_is_not_sent():
    updates = [{"all": np.ones(4, np.float32), "one": np.full(4, site == 0, np.float32)} for site in range(3)]
    cohort, _ = make_cohort(updates, [1, 1, 1])
    values = encode_updates(cohort, updates)[0]
    assert values[:4].all() and not values[4:].any()
