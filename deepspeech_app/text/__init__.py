"""Normalising and tokenising transcripts."""
