"""The coordinator, its rounds and its node registry."""
