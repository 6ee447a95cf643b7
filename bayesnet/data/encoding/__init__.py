"""Conversion of table columns to numeric arrays."""
