"""What `doctor` finds out about a machine, and `check` about a manifest."""
