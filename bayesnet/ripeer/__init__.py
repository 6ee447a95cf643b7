"""riPEER: regression on node features, with a graph Laplacian penalty and a ridge penalty."""
