"""BLNR's engines."""
