name: finished
model: tiny
language: en
rounds: 4
trains:
- federated
- personalised
- site
- pooled
training:
  epochs: 20.0
  batch_utterances: 3
  learning_rate: 0.01
  dropout: 0.0
