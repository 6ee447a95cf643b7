"""The penalized Cox estimator."""
