"""Association tests of each predictor against the connectome."""
