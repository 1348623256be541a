"""Watching interfaces: from capture processes to findings."""
