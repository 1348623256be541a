"""The trainer: a terminal of a federation, in a process beside the agent."""
