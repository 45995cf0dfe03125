"""Federated training, independent of NVFlare and of any network."""
