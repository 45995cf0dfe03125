"""The Parakeet CTC (FastConformer) model family."""
