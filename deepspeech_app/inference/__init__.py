"""Using a trained model: the recogniser, decoding, long audio and export."""
