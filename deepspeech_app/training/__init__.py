"""Taking a step, and resuming it. Start reading at loop.py."""
