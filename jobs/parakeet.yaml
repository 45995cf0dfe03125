# English: LoRA on every block of Parakeet, one epoch in total over 7 minutes per site, and both baselines.
name: parakeet
model: nvidia/parakeet-ctc-0.6b
language: en
rounds: 5
trains: [federated, personalised, site, pooled]
data:
  max_train_minutes: 7
  max_test_minutes: 3
  max_clip_s: 20
training:
  layers: all
  lora_rank: 16
  epochs: 0.2
  batch_utterances: 4
  learning_rate: 2.0e-3
  dropout: 0
  layerdrop: 0
personalisation:
  epochs: 1
  learning_rate: 1.0e-3
