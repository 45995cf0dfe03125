# The server's settings. Relative paths are resolved against this file's directory.
format: 1

# The only models that a job may name. Without `folder`, a model is downloaded from the Hugging Face hub.
models:
  - name: facebook/wav2vec2-xls-r-300m
    # folder: /srv/models/wav2vec2-xls-r-300m
    # sha256: as `fedasr server check` prints it
  - name: facebook/wav2vec2-base-960h

state_dir: ../state
keep_days: 30

# A node times out after `silence_s` without a reply, plus the time that a transfer takes at this bandwidth.
silence_s: 30
slowest_link_mb_per_s: 0.5
