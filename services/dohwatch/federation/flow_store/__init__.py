"""An agent's own store of flows to train on, and the labels that they get without anyone labelling them."""
