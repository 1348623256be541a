"""From a frame to its innermost TCP or UDP payload, one header at a time."""
