# Every layer above the feature encoder, one epoch in total over 20 minutes per site.
name: all-layers
model: facebook/wav2vec2-base-960h
language: en
rounds: 10
trains: [federated, personalised]
data:
  max_train_minutes: 20
training:
  layers: all
  epochs: 0.1
  batch_utterances: 4
  learning_rate: 1.0e-4
  layerdrop: 0
  mask_time_prob: 0
personalisation:
  epochs: 1
  learning_rate: 5.0e-5
