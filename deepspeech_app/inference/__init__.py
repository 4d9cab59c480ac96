"""Using a trained model: the recogniser, long audio and streaming."""
