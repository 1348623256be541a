"""Measures how well models detect (extra `train`)."""
