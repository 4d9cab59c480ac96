"""Scoring a model on a test set, and the HTML report."""
