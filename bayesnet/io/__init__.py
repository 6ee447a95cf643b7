"""File formats. Readers return arrays and tables."""
