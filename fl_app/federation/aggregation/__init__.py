"""Flat weights, quantization and masking, in NumPy only."""
