"""The Wav2Vec2 model family."""
