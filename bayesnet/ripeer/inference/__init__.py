"""riPEER's engines and tests."""
