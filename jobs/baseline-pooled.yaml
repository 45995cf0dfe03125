# The reference recipe on all corpora at once, at the pooled node.
name: baseline-pooled
trains: [pooled]
model: facebook/wav2vec2-xls-r-300m
language: en
rounds: 10
training:
  layers: all
  epochs: 5
  batch_utterances: 32
  learning_rate: 5.0e-5
  warmup_share: 0.1
