"""Rewrites weights that only torch can read (a .bin file, or bf16) as fp32 safetensors."""

import sys

import torch
from safetensors.torch import load_file, save_file

if __name__ == "__main__":
    source, target = sys.argv[1:]
    tensors = torch.load(source, "cpu", weights_only=True) if source.endswith(".bin") else load_file(source)
    tensors = {name: x.float() if x.is_floating_point() else x for name, x in tensors.items()}
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, target)
