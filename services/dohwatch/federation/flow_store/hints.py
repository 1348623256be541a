"""What a connection shows about itself that can stand in for a label. The model's verdict never does."""

from collections.abc import Sequence

import numpy as np

from dohwatch.detect.names import Resolvers
from dohwatch.federation.flow_store.store import Ends, Hint

LARGE_OBJECT_BYTES = 66_000  # no DNS message is longer than 65,535 bytes, and framing adds the rest
# Below this are QUIC's acknowledgements and HTTP/2's window updates, which a download draws from its client.
_REQUEST_BYTES = 65


def hint(resolvers: Resolvers, ends: Ends, alpn: Sequence[str], quic: bool, sizes: Sequence[int]) -> Hint:
    names = resolvers.evidence(ends.sni, alpn, ends.server_port, quic)
    # Most connections are too small in all, which is quicker to see.
    large = sum(map(abs, sizes)) > LARGE_OBJECT_BYTES and _largest_object(sizes) > LARGE_OBJECT_BYTES
    if names.decides == "name" and not large:  # some resolvers also have a web page
        return Hint.RESOLVER
    if names.decides or names.suggests or names.relay:
        return Hint.MAY_BE_DNS
    if large:
        return Hint.LARGE_OBJECT
    # Without a name of its own, an address may be shared by a site and a resolver.
    return Hint.NONE if ends.sni and not names.cover else Hint.MAY_BE_DNS


def _largest_object(sizes: Sequence[int]) -> float:
    """The most bytes that the server sent between two requests."""
    records = np.array(sizes)
    return float(np.bincount(np.cumsum(records >= _REQUEST_BYTES), np.maximum(-records, 0)).max())
