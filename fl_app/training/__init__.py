"""The training loop, its schedule and optimizer, packing and the feature cache. Independent of the family."""
