"""Invented names, and the zone that answers for them."""
