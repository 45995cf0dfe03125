"""An admin's NVFlare session."""
