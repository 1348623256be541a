"""Running the model: the scheduled pipeline, the tail runner, and the links between agents and edges."""
