"""Survival analysis on arrays."""
