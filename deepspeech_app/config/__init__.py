"""Typed settings and their checks. Nothing here imports torch, so mistakes are refused at once."""
