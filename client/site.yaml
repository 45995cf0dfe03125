# This node's policy. No job can change it. It is reloaded at the start of each job.
# Relative paths are resolved against this file's directory.
format: 1
role: site
# The language of every corpus that declares none. A job in several languages needs it.
# language: de

# The corpora to use: directories or manifests, read in place. At the pooled node, list one entry for each site.
corpora:
  # - /srv/speech/interviews
  # - {path: /srv/speech/videos, layout: srt, encoding: cp1252, language: fr}

# The only models that a job may name. Without `folder`, a model is downloaded from the Hugging Face hub.
models:
  - name: facebook/wav2vec2-xls-r-300m
    # folder: /srv/models/wav2vec2-xls-r-300m
    # sha256: as `fedasr site check` prints it
  - name: facebook/wav2vec2-base-960h

max_rounds: 100
max_epochs: 20
# threads: 8
# processes: 2   # one for each GPU

# Limits on what this node sends to the server.
min_roster: 3
min_round_utterances: 8
min_utterances: 10
allow_dominant_update: false
allow_subword_head: false
allow_unmasked_updates: false
# Whether the model that this node trains alone may be sent to the other nodes for scoring. The pooled node needs `true`.
allow_model_release: false
# Accents of the corpus that a report may name, besides Common Voice's.
accents: []

# After this many jobs on a corpus, each further job waits for your approval: see `fedasr site jobs`.
max_unapproved_jobs: 3
# A job also needs approval if its sites or their weights differ from an earlier job's, unless this is true.
allow_changed_sums: false
# With `true`, every job waits, unless its hash is listed below.
require_approval: false
approved_jobs: []

# Cached features are as sensitive as the audio.
state_dir: ../state
cache_gb: 100
keep_days: 30
