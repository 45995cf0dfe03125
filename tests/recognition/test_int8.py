import pytest
import torch

from fl_app.models.ops.int8_linear import Int8Linear


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="int8 is used only with AVX2")
@torch.no_grad()
def test_int8_error_is_small_for_frames_of_any_magnitude():
    torch.manual_seed(0)
    reference = torch.nn.Linear(256, 64)
    reference.weight[0] = 1  # Gives the largest possible accumulator values.
    inputs = torch.cat([torch.randn(6, 256) * 10.0 ** torch.arange(-2, 4)[:, None], torch.zeros(1, 256)])
    inputs = torch.cat([inputs, (torch.arange(256) > 0).float()[None]])
    expected = reference(inputs)
    errors = (Int8Linear(reference)(inputs) - expected).norm(dim=1) / expected.norm(dim=1)
    assert errors.max() < 0.03
