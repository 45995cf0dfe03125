# The reference recipe at each site, without federation. The models stay at their sites.
name: baseline-site
trains: [site]
model: facebook/wav2vec2-xls-r-300m
language: en
rounds: 10
training:
  layers: all
  epochs: 5
  batch_utterances: 32
  learning_rate: 5.0e-5
  warmup_share: 0.1
