"""Corpora in other layouts and formats, and the bundled demo corpus."""

from deepspeech_app.data import DEMO

__all__ = ["DEMO"]
