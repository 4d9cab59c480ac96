"""What a run tells people: the console, the metrics file and dashboards."""
