"""Reporting progress: the terminal, the metrics file, plots and dashboards."""
