"""Findings by client and server, and the alerts that tell analysts of them."""
