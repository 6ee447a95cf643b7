"""Execution: threads, resource limits, checkpoints, clusters and compiled kernels."""
