"""Choosing a combination's settings on validation rows, for `run --tune` and `fit --tune`."""
