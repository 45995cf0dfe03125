"""N-gram language models: estimation, ARPA files and CTC beam search."""
