"""DeepSpeech2, with its CPU kernels."""
