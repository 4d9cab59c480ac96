"""The CTC loss, greedy decoding, beam search, language models and error rates."""
