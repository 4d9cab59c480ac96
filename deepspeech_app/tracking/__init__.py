"""Showing a run's progress: the terminal, the metrics file, plots and dashboards."""
