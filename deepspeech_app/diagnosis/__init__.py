"""Trying this machine for real, for the `doctor` command."""
