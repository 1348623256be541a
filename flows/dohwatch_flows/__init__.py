"""Capture formats, packet decoding and the flow table."""
