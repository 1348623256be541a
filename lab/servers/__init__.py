"""The server side of a visit: one origin, behind one of many fronts."""
