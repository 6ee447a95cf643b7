"""Algorithms on genotypes, which are read in blocks."""
