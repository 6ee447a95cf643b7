"""The engines of the Cox models."""
