"""Linear mixed models on arrays."""
