"""Flows that are computed, not recorded: an application's exchanges, framed as some protocol stack would.

A recording shows a few thousand pairings of workload, client and server, and a network learns them by heart.
This draws a new pairing for every flow. The distributions were chosen from the protocols' and tools' designs.
"""
