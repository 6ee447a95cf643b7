"""Validation, labeling and alignment of the models' inputs."""
