"""The transcription server and its web page."""
