# One model for seven languages, sized for CPUs and a few minutes of speech per site: a new output layer on the
# lowest 8 of w2v-BERT's 24 layers. Each site.yaml declares its `language`.
name: multilingual
model: facebook/w2v-bert-2.0
language: [de, fr, es, it, pt, pl, ro]
rounds: 30
trains: [federated, site]
weighting: equal
data:
  validation_share: 0
training:
  encoder_layers: 8
  layers: 0
  epochs: 5
  batch_utterances: 4
  learning_rate: 0.01
  dropout: 0.1
  layerdrop: 0
  mask_time_prob: 0
