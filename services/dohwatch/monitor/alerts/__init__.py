"""Alerts: when a finding is worth one, and how it reaches analysts."""
