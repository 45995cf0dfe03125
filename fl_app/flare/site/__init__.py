"""NVFlare components that run at a node."""
