"""Turning corpora in other layouts into manifests, and the bundled demo corpus."""

from pathlib import Path

DEMO = Path(__file__).with_name("demo")
