"""Speech corpora on disk: layouts, utterances, train/test splits, validation and export."""
