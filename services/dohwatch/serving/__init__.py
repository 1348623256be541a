"""What the agent and the edge share: running the tail, the wire, the directory and the CPU quota."""
