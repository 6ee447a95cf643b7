"""Connectome file formats."""
