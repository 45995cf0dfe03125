# The reference recipe: XLS-R-300M, feature encoder frozen, 10 rounds of FedAvg. Each site needs a GPU.
name: reference
trains: [federated]
model: facebook/wav2vec2-xls-r-300m
language: en
rounds: 10
training:
  layers: all
  epochs: 5
  batch_utterances: 32
  learning_rate: 5.0e-5
  warmup_share: 0.1
