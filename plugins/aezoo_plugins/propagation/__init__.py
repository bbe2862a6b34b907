"""Learning from few labels, by spreading them over a neighbour graph."""
