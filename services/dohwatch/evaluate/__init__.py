"""How well a model does on labelled data, by the verdicts that users would get (extra `train`)."""
