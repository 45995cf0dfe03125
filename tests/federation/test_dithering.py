import numpy as np

from fl_app.federation.site.dithering import dither_two_valued_tensors


def test_only_two_valued_tensors_are_dithered_and_a_seed_repeats():
    normal = np.random.default_rng(0).standard_normal((50, 40), np.float32)
    original = {"normal": normal, "signs": 1e-4 * np.sign(normal), "zero": np.zeros(3, np.float32)}
    updates = [{name: tensor.copy() for name, tensor in original.items()} for _ in range(3)]
    for update, seed in zip(updates, (1, 1, 2), strict=True):
        dither_two_valued_tensors(update, seed, 1)
    first, repeated, other = updates
    assert np.array_equal(first["normal"], normal) and not first["zero"].any()
    factors = first["signs"] / original["signs"]
    assert factors.min() >= 0 and factors.max() <= 1 and factors.std() > 0.25
    assert np.array_equal(first["signs"], repeated["signs"]) and not np.array_equal(
        first["signs"], other["signs"]
    )
