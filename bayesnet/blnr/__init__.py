"""BLNR: how one SNP or exposure changes brain modules over time."""
