"""The family of every other `AutoModelForCTC` checkpoint, which runs on its stock forward pass."""
