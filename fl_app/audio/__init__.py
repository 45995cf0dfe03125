"""Audio decoding, segments, channels, voice activity detection and augmentation."""
