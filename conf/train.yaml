# The defaults themselves stand in deepspeech_app/config/, each with its line of help.
defaults:
  - train_schema
  - optim: muon
  - model: bidirectional
  - schedule: cosine
  - checkpointing: file
  - quiet
  - _self_
