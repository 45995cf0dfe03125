"""The checks of `fedasr server check`, `site check` and `admin check`."""
