"""CTC model families, their checkpoints and their tokenizers. Start with family.py."""
