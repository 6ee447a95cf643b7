"""EM for the posterior mode of the active set."""
