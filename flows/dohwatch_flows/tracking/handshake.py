"""Telling TLS 1.3's handshake from its data, though both are sent as application records.

Each side is followed by its own records' lengths and acknowledgments, so the other may be stored late.
"""

from dohwatch_common.native import compiled
from dohwatch_flows.tracking.blocks import take_back_records
from dohwatch_flows.tracking.sequence import WINDOW_BYTES, beyond, distance
from dohwatch_flows.tracking.state import Side, Stage, State, TrackedFlow

# A record's length is that of its messages, a byte for their type and a tag of 16. Java pads by 16 more.
FINISHED_LENGTHS = (53, 69, 85)  # with SHA-256 or SHA-384
END_OF_EARLY_DATA_LENGTHS = (21, 37)
EMPTY_CERTIFICATE_LENGTHS = (25, 41)
MIN_CERTIFICATE_LENGTH = 200
MIN_PACKED_LENGTH = 63  # EncryptedExtensions that accept early data, and a Finished, in one record
MAX_FLIGHT_RECORDS = 5
CHANGE_CIPHER_BYTES = 6


@compiled
def client_sends_data(state: State, flow: TrackedFlow, length: int, acknowledged: int) -> bool:
    """Whether the client's next application record is data. It may show that the last few were not."""
    client, server = flow.sides[flow.client], flow.sides[1 - flow.client]
    finished = length in FINISHED_LENGTHS
    if client.stage == Stage.CERTIFICATE:
        # A flight is written at once, so it is over when its sender has heard more.
        in_flight = distance(acknowledged, client.hello_acknowledged) == 0
        if in_flight and finished:
            take_back_records(state, flow, flow.client, client.flight_records)
        client.flight_records += 1
        if finished or not in_flight or client.flight_records == MAX_FLIGHT_RECORDS - 1:
            client.stage = Stage.DATA
        return not (in_flight and finished)
    if client.stage == Stage.HELLO and _is_early(client, server, finished, acknowledged):
        flow.early_data = True
        return True
    if client.stage == Stage.HELLO and flow.early_data and not finished:
        # Early data may still be on its way out when the server's flight begins to come in.
        client.flight_records += 1
        if length in END_OF_EARLY_DATA_LENGTHS:
            client.stage = Stage.FINISHING
        elif client.flight_records == MAX_FLIGHT_RECORDS:
            client.stage = Stage.DATA
        return client.stage != Stage.FINISHING
    # Some libraries pack the whole flight into one record, and others give each message its own.
    certifies = length >= MIN_CERTIFICATE_LENGTH or length in EMPTY_CERTIFICATE_LENGTHS
    missed_handshake = not client.said_hello and server.stage == Stage.DATA and not finished
    client.stage = Stage.CERTIFICATE if certifies and not missed_handshake else Stage.DATA
    client.flight_records, client.hello_acknowledged = 0, acknowledged
    return missed_handshake


@compiled
def _is_early(client: Side, server: Side, finished: bool, acknowledged: int) -> bool:
    """Whether a record was sent before its sender had heard anything from the server."""
    if not client.said_hello or (finished and server.said_hello):
        return False
    if acknowledged < 0 or distance(acknowledged, client.hello_acknowledged) == 0:
        return True
    return server.synchronised and beyond(server, acknowledged, server.first) == 0  # after a hello in a SYN


@compiled
def server_sends_data(flow: TrackedFlow, length: int, acknowledged: int) -> bool:
    """Whether the server's next application record answers early data, or follows the client's Finished."""
    client, server = flow.sides[flow.client], flow.sides[1 - flow.client]
    in_flight = _continues_flight(server, length)
    if flow.early_data and server.said_hello:
        is_data = not in_flight
    else:
        known = server.hello_acknowledged if server.said_hello else client.wanted
        heard_more = (
            acknowledged >= 0 and CHANGE_CIPHER_BYTES < beyond(client, acknowledged, known) < WINDOW_BYTES
        )
        client_is_done = client.stage >= Stage.CERTIFICATE and not (flow.disordered and server.said_hello)
        is_data = heard_more or client_is_done
    if is_data:
        server.stage = Stage.DATA
    return is_data


@compiled
def _continues_flight(server: Side, length: int) -> bool:
    """Follow the server's encrypted flight by its lengths alone: up to a Finished, or one packed record."""
    if server.flight_records == MAX_FLIGHT_RECORDS:
        return False
    server.flight_records += 1
    if server.flight_records == 1:
        server.stage = Stage.FINISHING if length < MIN_PACKED_LENGTH else Stage.HELLO
        return True
    finished = length in FINISHED_LENGTHS
    if finished or server.stage != Stage.FINISHING:
        server.flight_records = MAX_FLIGHT_RECORDS
    return finished or server.stage == Stage.FINISHING
