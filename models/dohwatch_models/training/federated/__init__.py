"""A terminal's private gradients and their cost, and the networks that federations train from scratch."""
