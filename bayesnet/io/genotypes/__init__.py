"""Genotype file formats."""
