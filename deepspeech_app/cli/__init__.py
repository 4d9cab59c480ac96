"""The commands: Hydra in, exit codes out."""
