"""The edge: runs the tail of the model for many agents."""
