"""The convolutions of a Conformer block, over a pack. Axes: T frames of the pack, C channels."""

from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

from fl_app.models.ops.attention import Pack


def convolve_depthwise(x_TC: Tensor, conv: nn.Conv1d, pack: Pack, causal: bool = False) -> Tensor:
    """Apply `conv` to each utterance with zero padding: all on the left if `causal`, otherwise symmetric."""
    kernel_size = conv.kernel_size[0]
    left_padding = kernel_size - 1 if causal else kernel_size // 2
    rows_T, length = pack.get_gapped_rows(left_padding)
    padded = x_TC.new_zeros(length + kernel_size - 1, x_TC.shape[1])
    padded = padded.index_copy_(0, rows_T + left_padding, x_TC)
    # As a channels-last image, the frames need no transposition.
    image = padded[None, None].permute(0, 3, 1, 2)
    output = conv2d(image, conv.weight[:, :, None], conv.bias, groups=conv.groups)
    return output[0, :, 0].T.index_select(0, rows_T)


def apply_pointwise(module: nn.Module, x_TC: Tensor) -> Tensor:
    """Apply a convolution with kernel size 1, or the linear layer that has replaced it."""
    if isinstance(module, nn.Conv1d):
        return linear(x_TC, module.weight.squeeze(2), module.bias)
    return module(x_TC)


def view_as_linear(conv: nn.Conv1d) -> nn.Linear:
    """Return a frozen linear layer that shares the storage of `conv`, whose kernel size must be 1."""
    layer = nn.Linear(conv.in_channels, conv.out_channels, bias=conv.bias is not None, device="meta")
    layer.weight = nn.Parameter(conv.weight.detach().squeeze(2), requires_grad=False)
    if conv.bias is not None:
        layer.bias = nn.Parameter(conv.bias.detach(), requires_grad=False)
    return layer
