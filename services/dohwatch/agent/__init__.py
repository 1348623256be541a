"""The terminal agent: REST in front, the scheduler behind."""
