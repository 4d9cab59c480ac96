"""The training loop, its state, and everything around a launch."""
