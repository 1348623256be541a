"""Capturing from Linux interfaces: sockets, their rings, and the process that meters them."""
