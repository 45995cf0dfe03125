"""A startup kit: its keys, manifest and certificate checks."""
