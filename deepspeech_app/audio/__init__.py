"""Decoding, resampling and augmenting audio."""
