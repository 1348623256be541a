"""Wires up the agent: REST and live capture in front, the scheduled pipeline behind."""
