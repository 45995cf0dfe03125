"""The w2v-BERT 2.0 model family."""
