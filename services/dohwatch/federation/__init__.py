"""What the tiers of a federation share, and a whole federation on one machine."""
