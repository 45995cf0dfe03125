"""NVFlare components that run at the server."""
