"""Builds the shipped `trees` bundle."""
