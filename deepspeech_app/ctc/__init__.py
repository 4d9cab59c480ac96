"""CTC's loss, decoders and scores."""
