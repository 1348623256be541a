"""What decoding remembers from one packet to the next."""

from typing import Annotated

from dohwatch_common.native import Rows, Struct
from dohwatch_flows.decode.fragments import Fragments
from dohwatch_flows.decode.headers import Headers
from dohwatch_flows.decode.wrappers import Wrappers

DECODED_AHEAD = 32


class Decoded(Struct):
    """A packet that waits for its turn."""

    headers: Headers
    layer: int
    bucket: int


class Decoder(Struct):
    decoded: Annotated[Rows[Decoded], DECODED_AHEAD]
    unwrapped: Decoded
    fragments: Fragments
    wrappers: Wrappers
