"""Joining of inputs by subject ID."""
