"""Copying chosen packets out of captures, unchanged."""
