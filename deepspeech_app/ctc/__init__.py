"""The CTC loss, greedy decoding and error rates."""
