"""One launch of `train`: the core, and the stages and reports around it."""
