"""Comparing recognisers on corpora."""
