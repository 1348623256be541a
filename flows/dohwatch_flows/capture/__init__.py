"""Capture files, from compressed bytes to rows of packets."""
