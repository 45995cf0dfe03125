"""Text normalisation, character sets, language identification and keyword lists."""
