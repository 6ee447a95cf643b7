"""Point estimates of the node partition."""
