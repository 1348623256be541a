"""Where a task runs, and whether it is accepted at all.

Nothing here reads a clock or does I/O: callers pass `now`, so the services and the simulator run the same
code. Work is counted in windows (one input of the model) and time in seconds, unless a name says otherwise.
"""
