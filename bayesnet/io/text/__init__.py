"""Delimited text and spreadsheets."""
