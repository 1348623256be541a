"""Watching interfaces: live capture, the findings store and alerts."""
