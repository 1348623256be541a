"""Reads queries and answers from the sizes of encrypted records, and measures tunnels. It does no I/O.

`count_exchanges` gives a row of sums for each slice. Rows add up to the tally of a connection, or of a client
and server, from which come `measure_tunnel` and the features of the pair model.
"""

from dohwatch_models.exchanges.counting import count_exchanges
from dohwatch_models.exchanges.counts import WIDTH
from dohwatch_models.exchanges.sentences import describe_tunnel
from dohwatch_models.exchanges.tunnels import Ground, Measurement, measure_tunnel, signs_of

__all__ = [
    "WIDTH",
    "Ground",
    "Measurement",
    "count_exchanges",
    "describe_tunnel",
    "measure_tunnel",
    "signs_of",
]
