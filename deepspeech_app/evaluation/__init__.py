"""Scoring a model on a test set, the HTML report, and tuning a language model."""
