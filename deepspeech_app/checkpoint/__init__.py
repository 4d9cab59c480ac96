"""The checkpoint file, the run folder that holds it, and deepspeech.pytorch's files."""
