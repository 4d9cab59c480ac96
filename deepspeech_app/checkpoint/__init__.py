"""The checkpoint file, and the places that keep it."""
