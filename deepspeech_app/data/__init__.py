"""From manifests to batches."""

from pathlib import Path

DEMO = Path(__file__).with_name("demo")  # the bundled corpus of synthetic speech
