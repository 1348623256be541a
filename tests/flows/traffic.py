"""Made-up TLS and QUIC connections with chosen records, names and addresses.

path.write_bytes(pcap(merged(tls_connection([61, -357], sni="dns.example"), quic_connection([80, -200]))))
"""

import random
import struct

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, aead, algorithms, modes
from cryptography.hazmat.primitives.kdf import hkdf

from tests.flows.wire import ACK, FIN, SYN, TCP, Packet

CLIENT, SERVER = ("10.0.0.1", 50000), ("192.0.2.1", 443)
START = 1_700_000_000
STEP_US = 100  # between the steps of a handshake
QUIC_V1, QUIC_V2 = 1, 0x6B3343CF
QUIC_SALTS = {
    QUIC_V1: "38762cf7f55934b34d179ae6a4c80cadccbb7f0a",
    QUIC_V2: "0dede3def700a6db819381be6e269dcbf9bd2ed9",
}


def counted(width, data):
    return len(data).to_bytes(width) + data


def record(content, body):
    return bytes([content, 3, 3]) + counted(2, body)


def extension(number, body):
    return number.to_bytes(2) + counted(2, body)


def client_hello(sni=None, alpn=(), padding=0, ech=False):
    """The names come after the padding, so that a long hello needs all of its segments."""
    extensions = extension(43, b"\x04\x03\x04\x03\x03") + extension(21, bytes(padding))
    if sni:
        extensions += extension(0, counted(2, b"\0" + counted(2, sni.encode("latin-1"))))
    if alpn:
        extensions += extension(16, counted(2, b"".join(counted(1, name.encode("latin-1")) for name in alpn)))
    if ech:
        extensions += extension(0xFE0D, b"e" * 186)
    start = b"\x03\x03" + b"r" * 32 + counted(1, b"s" * 32) + counted(2, b"\x13\x01\xc0\x2f") + b"\x01\0"
    return b"\x01" + counted(3, start + counted(2, extensions))


def server_hello(tls13):
    key_share = extension(51, b"\0\x1d" + counted(2, b"k" * 32))
    rest = b"\x13\x01\0" + counted(2, extension(43, b"\x03\x04") + key_share) if tls13 else b"\xc0\x2f\0\0\0"
    return b"\x02" + counted(3, b"\x03\x03" + b"R" * 32 + counted(1, b"s" * 32) + rest)


def tls_handshake(hello, tls13, noise):
    """The flights, each as (from the client, bytes)."""
    change_cipher, greeting = record(20, b"\x01"), record(22, server_hello(tls13))
    if tls13:
        certificate = record(23, noise(30)) + record(23, noise(2500)) + record(23, noise(53))
        rest = [
            (False, greeting + change_cipher + certificate),
            (True, change_cipher + record(23, noise(53))),
        ]
    else:
        certificate = record(22, b"\x0b" + counted(3, noise(2500))) + record(22, b"\x0e\0\0\0")
        key = record(22, b"\x10" + counted(3, noise(33)))
        finished = change_cipher + record(22, noise(40))
        rest = [(False, greeting + certificate), (True, key + finished), (False, finished)]
    return [(True, record(22, hello)), *rest]


def tcp_connection(writes, *, client=CLIENT, server=SERVER, mss=1448, opens=True, closes=True, seed=0):
    """Segments for `writes`, each of which is (time in µs, from the client, bytes)."""
    chance = random.Random(f"{seed}{client}{writes[0][0]}")
    sent = {True: chance.getrandbits(32), False: chance.getrandbits(32)}
    packets = []

    def send(ts_us, from_client, payload=b"", flags=ACK):
        ends = (client, server) if from_client else (server, client)
        acknowledged = sent[not from_client] if flags & ACK else 0
        packets.append(Packet(ts_us, *ends, payload, TCP, sent[from_client], acknowledged, flags))
        sent[from_client] += len(payload) + bool(flags & (SYN | FIN))

    if opens:
        for step, (from_client, flags) in enumerate([(True, SYN), (False, SYN | ACK), (True, ACK)]):
            send(writes[0][0] - (3 - step) * STEP_US, from_client, flags=flags)
    for ts_us, from_client, data in writes:
        for at in range(0, len(data), mss):
            send(ts_us, from_client, data[at : at + mss])
    if closes:
        for step, (from_client, flags) in enumerate([(True, FIN | ACK), (False, FIN | ACK), (True, ACK)]):
            send(writes[-1][0] + (1 + step) * STEP_US, from_client, flags=flags)
    return packets


def schedule(sizes, times_ms, start):
    times_ms = [10 * index for index in range(len(sizes))] if times_ms is None else times_ms
    return [(round(start * 10**6 + ms * 1000), size) for ms, size in zip(times_ms, sizes, strict=True)]


def leading_up_to(start, flights):
    first_us = round(start * 10**6) - len(flights) * STEP_US
    return [(first_us + step * STEP_US, *flight) for step, flight in enumerate(flights)]


def tls_connection(
    sizes, times_ms=None, *, sni=None, alpn=(), start=START, tls13=True, handshake=True, hello_padding=0,
    preamble=(), ech=False, **tcp,
):  # fmt: skip
    """Packets that the meter reads as `sizes`, the first at `start` seconds and by default 10 ms apart.

    Without `handshake` it is met mid-stream. `preamble` is plain text before it, as (from the client, bytes).
    `client`, `server`, `mss`, `closes` and `seed` are those of `tcp_connection`.
    """
    noise = random.Random(tcp.get("seed", 0)).randbytes
    flights = [*preamble, *tls_handshake(client_hello(sni, alpn, hello_padding, ech), tls13, noise)]
    writes = leading_up_to(start, flights) if handshake else []
    for ts_us, size in schedule(sizes, times_ms, start):
        writes.append((ts_us, size > 0, record(23, noise(abs(size) - 5))))
    return tcp_connection(writes, opens=handshake, **tcp)


def crypto_frame(offset, data):
    return b"\x06" + struct.pack("!HH", 0x4000 | offset, 0x4000 | len(data)) + data


def quic_initial(frames, destination_id, source_id, number=0, version=QUIC_V1, keys_id=None):
    """A client's Initial, padded and protected as RFC 9001 and RFC 9369 say."""

    def expand(secret, label, size):
        info = size.to_bytes(2) + counted(1, b"tls13 " + label) + b"\0"
        return hkdf.HKDFExpand(hashes.SHA256(), size, info).derive(secret)

    info = b"\0\x20" + counted(1, b"tls13 client in") + b"\0"
    salt = bytes.fromhex(QUIC_SALTS[version])
    secret = hkdf.HKDF(hashes.SHA256(), 32, salt, info).derive(keys_id or destination_id)
    prefix, first = (b"quic ", 0xC1) if version == QUIC_V1 else (b"quicv2 ", 0xD1)
    frames = frames.ljust(1170, b"\0")
    middle = version.to_bytes(4) + counted(1, destination_id) + counted(1, source_id)
    middle += b"\0" + (0x4000 | len(frames) + 18).to_bytes(2)
    nonce = (int.from_bytes(expand(secret, prefix + b"iv", 12)) ^ number).to_bytes(12)
    header = bytes([first]) + middle + number.to_bytes(2)
    sealed = aead.AESGCM(expand(secret, prefix + b"key", 16)).encrypt(nonce, frames, header)
    masker = Cipher(algorithms.AES(expand(secret, prefix + b"hp", 16)), modes.ECB()).encryptor()
    mask = masker.update(sealed[2:18])
    return (
        bytes([first ^ mask[0] & 0x0F]) + middle + (number ^ int.from_bytes(mask[1:3])).to_bytes(2) + sealed
    )


def quic_connection(
    sizes, times_ms=None, *, sni=None, alpn=("h3",), client=CLIENT, server=SERVER, start=START,
    handshake=True, hello_padding=0, version=QUIC_V1, client_id_bytes=8, greased=False, ech=False, seed=0,
):  # fmt: skip
    """As `tls_connection`. The hello goes in shuffled pieces, over as many Initials as it needs."""
    chance = random.Random(f"{seed}{client}{start}")
    original_id, server_id, client_id = map(chance.randbytes, (8, 8, client_id_bytes))
    writes = []
    if handshake:
        hello = client_hello(sni, alpn, hello_padding, ech)
        frames = [crypto_frame(at, hello[at : at + 100]) + b"\x01\0\0" for at in range(0, len(hello), 100)]
        chance.shuffle(frames)
        flights = [
            (True, quic_initial(b"".join(frames[at : at + 10]), original_id, client_id, at // 10, version))
            for at in range(0, len(frames), 10)
        ]
        reply = (b"\xe0" if version == QUIC_V1 else b"\xf0") + version.to_bytes(4) + counted(1, client_id)
        flights.append((False, reply + counted(1, server_id) + b"\x44\x00" + chance.randbytes(1024)))
        writes = leading_up_to(start, flights)
    for ts_us, size in schedule(sizes, times_ms, start):
        first = chance.getrandbits(5) | (chance.choice([0, 0x40]) if greased else 0x40)
        header = bytes([first]) + (server_id if size > 0 else client_id)
        writes.append((ts_us, size > 0, (header + chance.randbytes(abs(size)))[: abs(size)]))
    return [
        Packet(ts_us, *((client, server) if from_client else (server, client)), data)
        for ts_us, from_client, data in writes
    ]
