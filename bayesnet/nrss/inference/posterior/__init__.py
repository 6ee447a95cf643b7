"""Posterior draws of the active set's node weights."""
