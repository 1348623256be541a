"""Reads queries and answers from the sizes of encrypted records, and measures tunnels. It does no I/O.

`count_exchanges` gives a row of sums for each slice, and an `ExchangeTally` adds up those of one client and
server. From a tally come `structure_features`, for telling a resolver from an API, and `measure_tunnel`.
"""

from dohwatch_models.exchanges.counting import count_exchanges
from dohwatch_models.exchanges.counts import WIDTH
from dohwatch_models.exchanges.sentences import describe_tunnel
from dohwatch_models.exchanges.structure import STRUCTURE_NAMES, structure_features
from dohwatch_models.exchanges.tally import ExchangeTally
from dohwatch_models.exchanges.tunnels import UNUSUAL, Ground, Measurement, Sign, measure_tunnel, signs_of

__all__ = [
    "STRUCTURE_NAMES",
    "UNUSUAL",
    "WIDTH",
    "ExchangeTally",
    "Ground",
    "Measurement",
    "Sign",
    "count_exchanges",
    "describe_tunnel",
    "measure_tunnel",
    "signs_of",
    "structure_features",
]
