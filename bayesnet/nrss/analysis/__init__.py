"""Results derived from a stored NRSS fit."""
