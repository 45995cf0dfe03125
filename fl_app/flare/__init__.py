"""The only package that imports NVFlare. It transports the messages of `fl_app.federation`."""
