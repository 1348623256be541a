"""From captures and files of flows to results."""
