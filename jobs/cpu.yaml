# For sites without a GPU: the top two layers, two epochs in total over 20 minutes per site, and both baselines.
name: cpu
model: facebook/wav2vec2-base-960h
language: en
rounds: 10
trains: [federated, personalised, site, pooled]
data:
  max_train_minutes: 20
  max_test_minutes: 4
training:
  layers: 2
  epochs: 0.2
  batch_utterances: 4
  learning_rate: 2.0e-4
  layerdrop: 0
  mask_time_prob: 0
personalisation:
  epochs: 1
