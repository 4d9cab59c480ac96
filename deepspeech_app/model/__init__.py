"""The network: signal in, logits out."""
