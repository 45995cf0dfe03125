# The server's settings. Relative paths start at the folder of this file.
format: 1

# The only models that a job may name. Without a folder, a model comes from the Hugging Face hub.
models:
  - name: facebook/wav2vec2-xls-r-300m
    # folder: /srv/models/wav2vec2-xls-r-300m
    # sha256: as `fedasr server check` prints it
  - name: facebook/wav2vec2-base-960h

state_dir: ../state
keep_days: 30

# A node is given up after this much silence, plus the time that a transfer takes at this speed.
silence_s: 30
slowest_link_mb_per_s: 0.5
