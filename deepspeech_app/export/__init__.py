"""Writing a model for other tools, with its language model and its card, and checking that."""
