"""Correcting transcripts on a page in the browser."""
