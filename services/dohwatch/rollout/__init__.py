"""Takes a published bundle from the cloud to edges, and from edges to agents, while they serve."""
