"""The ranks of a launch, the signals that stop it, and the checkpoint that it starts from."""
