"""Tensor operations that model families share."""
