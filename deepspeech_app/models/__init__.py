"""Acoustic models: a signal in, and logits for each frame out."""
