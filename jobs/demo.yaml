# The job that `fedasr demo` runs on its synthetic speech.
name: demo
model: facebook/wav2vec2-base-960h
language: en
rounds: 10
trains: [federated, site, pooled]
training:
  layers: 2
  epochs: 1
  batch_utterances: 8
  learning_rate: 2.0e-4
  layerdrop: 0
  mask_time_prob: 0
