"""Routing: a classifier that chooses a recogniser for each chunk of audio."""
