"""The script and the styles that the report shares with the page for correcting."""

from pathlib import Path

SHARED = Path(__file__).with_name("shared")


def standalone(page: Path) -> str:
    """A page with the shared files inside it, so that it works as one file."""
    script = (SHARED / "shared.js").read_text("utf-8").replace("\nexport ", "\n")
    styles = (SHARED / "shared.css").read_text("utf-8")
    text = page.read_text("utf-8")
    return text.replace("/* shared.css */", styles).replace("/* shared.js */", script)
