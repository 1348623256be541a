"""The client stacks, each reduced to one way of sending a request."""
