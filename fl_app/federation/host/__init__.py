"""Host configuration, the run store, the initial model and retention."""
