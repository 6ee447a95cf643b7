"""Tables and predictions that are derived from a stored fit."""
