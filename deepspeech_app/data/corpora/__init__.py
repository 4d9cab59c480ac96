"""Turning published corpora into manifests."""
