"""Finding tunnels: a kernel of its own scores the messages that the packet loop has queued."""
