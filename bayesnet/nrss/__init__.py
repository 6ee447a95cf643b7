"""NRSS: network response structural shrinkage, a regression of connectomes on SNPs."""
