import numpy as np
import pytest
import torch

from fl_app.models.ops.attention import Pack
from fl_app.models.ops.convolution import convolve_depthwise, view_as_linear
from fl_app.models.ops.dropout import apply_dropout
from fl_app.models.ops.rotated_int8_linear import RotatedInt8Linear
from fl_app.models.ops.spec_augment import draw_span_mask


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.9])
def test_dropout_has_its_rate_and_no_bias(rate):
    torch.manual_seed(0)
    first, second = (apply_dropout(torch.ones(1001, 999), rate) for _ in range(2))
    assert (first == 0).float().mean() == pytest.approx(rate, rel=0.1)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert not torch.equal(first, second)


def test_attention_with_negligible_dropout_equals_attention_without():
    qkv, pack = torch.randn(3, 12, 2, 8), Pack([5, 7], torch.device("cpu"))
    torch.testing.assert_close(pack.attend(*qkv, 1e-9), pack.attend(*qkv, 0))


def test_span_masks_cover_their_fraction_and_never_the_whole_clip():
    rng = np.random.default_rng(0)
    fractions = [draw_span_mask(1000, 0.1, 10, 2, rng).mean() for _ in range(200)]
    assert np.mean(fractions) == pytest.approx(0.096, abs=0.005)
    assert not any(draw_span_mask(size, 0.99, 10, 2, rng).all() for size in range(1, 200))


def test_biased_attention_equals_sdpa_with_and_without_padding():
    inputs, pack = torch.randn(4, 13, 2, 8), Pack([5, 1, 7], torch.device("cpu"))

    def compute_bias(x):
        return x @ x.mT

    utterances = [item.transpose(1, 2) for item in inputs.split(pack.lengths, 1)]
    outputs = [
        torch.nn.functional.scaled_dot_product_attention(*x[:3], compute_bias(x[3])) for x in utterances
    ]
    expected = torch.cat(outputs, 1).transpose(0, 1)
    torch.testing.assert_close(pack.attend_with_bias(*inputs, compute_bias, 0), expected)
    torch.testing.assert_close(pack.attend_padded(inputs, compute_bias, 0), expected)


@pytest.mark.parametrize("length_multiple", [1, 512])
@pytest.mark.parametrize(("causal", "padding"), [(False, (2, 2)), (True, (4, 0))])
def test_depthwise_convolution_stays_inside_each_utterance(monkeypatch, causal, padding, length_multiple):
    monkeypatch.setattr("fl_app.models.ops.attention.CONVOLVED_FRAMES_MULTIPLE", {"cpu": length_multiple})
    x, pack = torch.randn(13, 6), Pack([5, 1, 7], torch.device("cpu"))
    conv = torch.nn.Conv1d(6, 6, 5, groups=6)
    expected = torch.cat([conv(torch.nn.functional.pad(part.T, padding)).T for part in x.split(pack.lengths)])
    torch.testing.assert_close(convolve_depthwise(x, conv, pack, causal), expected)


@pytest.mark.parametrize("bias", [False, True])
def test_a_pointwise_convolution_equals_its_linear_view(bias):
    x, conv = torch.randn(5, 6), torch.nn.Conv1d(6, 4, 1, bias=bias)
    torch.testing.assert_close(view_as_linear(conv)(x), conv(x.T).T)


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="int8 is used only with AVX2")
@pytest.mark.parametrize("input_count", [48, 1024])
@torch.no_grad()
def test_rotated_int8_error_is_small_for_any_magnitude_and_for_outliers(input_count):
    torch.manual_seed(0)
    reference = torch.nn.Linear(input_count, 200)
    inputs = torch.randn(9, input_count)
    inputs[:6] *= 10.0 ** torch.arange(-2, 4)[:, None]
    inputs[6], inputs[7], inputs[8, 5] = 0, 1, 100
    expected = reference(inputs)
    errors = (RotatedInt8Linear(reference)(inputs) - expected).norm(dim=1) / expected.norm(dim=1)
    assert errors.max() < 0.03
