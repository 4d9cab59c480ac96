"""Finding where each line of a text is said in a long recording."""
