"""From log-probabilities to text: beam search, language models and hotwords."""
