name: unfinished
model: tiny
language: en
rounds: 4
training:
  epochs: 1.0
  batch_utterances: 3
  learning_rate: 0.002
  dropout: 0.1
