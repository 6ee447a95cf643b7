"""Ranking of models by their predictions for held-out subjects."""
