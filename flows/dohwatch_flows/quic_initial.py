"""Decrypting a client's QUIC Initial packets, whose keys anyone can derive (RFC 9001, 5.2)."""

import struct
from functools import cache
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from dohwatch_flows.quic_hello import with_payload
from dohwatch_flows.tracking.quic import LONG_HEADER, VERSION_1, VERSION_2, VERSION_2_DRAFT

SALT_1 = "38762cf7f55934b34d179ae6a4c80cadccbb7f0a"
SALT_DRAFT_21 = "7fbcdb0e7c66bbe9193a96cd21519ebd7a02644a"
SALT_DRAFT_23 = "c3eef712c72ebb5a11a7d2432bb46365bef9f502"
SALT_DRAFT_29 = "afbfec289993d24c9e9786f19c6111e04390a899"
DRAFT = 0xFF000000
SALTS = {
    VERSION_1: SALT_1,
    VERSION_2: "0dede3def700a6db819381be6e269dcbf9bd2ed9",
    VERSION_2_DRAFT: "a707c203a59b47184a1d62ca570406ea7ae3e5d3",
    **dict.fromkeys([DRAFT + 21, DRAFT + 22, 0xFACEB001], SALT_DRAFT_21),
    **dict.fromkeys([*range(DRAFT + 23, DRAFT + 29), 0xFACEB002, 0xFACEB00E], SALT_DRAFT_23),
    **dict.fromkeys(range(DRAFT + 29, DRAFT + 33), SALT_DRAFT_29),
    int.from_bytes(b"Q050"): "504574efd066fe2f9d945cfcdbd3a7f0d3b56b45",
    int.from_bytes(b"T050"): "7ff579e5acd072915580304c43a2367c60488310",
    int.from_bytes(b"T051"): "7a4edef4e7ccee5fa4506c19124fc8ccda6e033d",
}
UNLISTED_VERSION_SALTS = (SALT_1, SALT_DRAFT_29)
UNENCRYPTED_VERSIONS = (b"Q044", b"Q045", b"Q046")

SAMPLE_OFFSET, SAMPLE_BYTES = 4, 16
KEY_BYTES, NONCE_BYTES = 16, 12
MAX_COALESCED = 8
_HASH, _ECB = SHA256(), modes.ECB()


class Keys(NamedTuple):
    payload: AESGCM
    nonce: int
    header: CipherContext


class ClientInitials:
    """One connection's Initials, decrypted."""

    def __init__(self) -> None:
        self._keys: Keys | None = None
        self._payloads = b""

    def add(self, datagram: bytes) -> bytes:
        """Take in a datagram, and return the frames so far, for a `HelloReader`."""
        try:
            # Padding and other packets may lie between Initials where offload has joined datagrams.
            opening = datagram[1 : 6 + datagram[5]]  # the version and the ID, which all of them share
            for _ in range(MAX_COALESCED):
                if not datagram[0] & LONG_HEADER or datagram[1:5] in UNENCRYPTED_VERSIONS:
                    break
                rest = self._add_packet(datagram)
                if (following := rest.find(opening, 1)) < 0:
                    break
                datagram = rest[following - 1 :]
        except IndexError:  # a length that points past the end
            pass
        return self._payloads

    def _add_packet(self, datagram: bytes) -> bytes:
        """Read the first packet, and return what follows it."""
        version = int.from_bytes(datagram[1:5])
        renumbered = version in (VERSION_2, VERSION_2_DRAFT)
        if datagram[0] >> 4 & 3 != renumbered:  # not an Initial
            return datagram[1:]
        at = 6 + datagram[5]
        destination_id = datagram[6:at]
        token_size, at = _varint(datagram, at + 1 + datagram[at])
        size, at = _varint(datagram, at + token_size)
        packet = datagram[: at + size]
        # Later Initials are addressed to the server's own ID, but keep the first one's keys unless retried.
        frames = _decrypt(packet, at, self._keys) if self._keys else None
        for salt in [SALTS[version]] if version in SALTS else UNLISTED_VERSION_SALTS:
            if frames is None:
                keys = _derive(salt, destination_id, _LABELS[renumbered])
                if (frames := _decrypt(packet, at, keys)) is not None:
                    self._keys = keys
        self._payloads = with_payload(self._payloads, frames or b"")
        return datagram[at + size :]


def google_server_name(data: bytes) -> bytes:
    """The name in the hello of Google's own handshake: a table of tags and where their values end."""
    table = data.find(b"CHLO") + 8
    if table < 8:
        return b""
    values = table + 8 * int.from_bytes(data[table - 4 : table - 2], "little")
    if values <= len(data):
        start = 0
        for tag, end in struct.iter_unpack("<4sI", data[table:values]):
            if tag == b"SNI\0" and values + end <= len(data):
                return data[values + start : values + end]
            start = end
    return b""


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number at `at`, and where it ends."""
    first = data[at]
    if first < 0x40:
        return first, at + 1
    size = 1 << (first >> 6)
    return int.from_bytes(data[at : at + size]) & ~(3 << 8 * size - 2), at + size


def _label(label: bytes, size: int) -> bytes:
    """What HKDF-Expand-Label hashes, for up to one block of output."""
    label = b"tls13 " + label
    return struct.pack("!HB", size, len(label)) + label + b"\0\1"


_CLIENT_LABEL = _label(b"client in", 32)
# Of the key, the nonce and the header's key: before version 2, and in it.
_LABELS = [
    (_label(name + b" key", KEY_BYTES), _label(name + b" iv", NONCE_BYTES), _label(name + b" hp", KEY_BYTES))
    for name in (b"quic", b"quicv2")
]


@cache
def _salted(salt: str) -> HMAC:
    return HMAC(bytes.fromhex(salt), _HASH)


def _digest(keyed: HMAC, message: bytes) -> bytes:
    keyed.update(message)
    return keyed.finalize()


def _derive(salt: str, destination_id: bytes, labels: tuple[bytes, ...]) -> Keys:
    # Copying a keyed HMAC costs a third of making one.
    initial = _digest(_salted(salt).copy(), destination_id)
    client = HMAC(_digest(HMAC(initial, _HASH), _CLIENT_LABEL), _HASH)
    key, nonce, header = [_digest(client.copy(), label) for label in labels]
    masking = Cipher(algorithms.AES(header[:KEY_BYTES]), _ECB).encryptor()
    return Keys(AESGCM(key[:KEY_BYTES]), int.from_bytes(nonce[:NONCE_BYTES]), masking)


def _decrypt(packet: bytes, number_at: int, keys: Keys) -> bytes | None:
    sample = packet[number_at + SAMPLE_OFFSET : number_at + SAMPLE_OFFSET + SAMPLE_BYTES]
    if len(sample) < SAMPLE_BYTES:
        return None
    mask = keys.header.update(sample)
    first = packet[0] ^ mask[0] & 0x0F
    size = 1 + (first & 3)
    number = int.from_bytes(packet[number_at : number_at + size]) ^ int.from_bytes(mask[1 : 1 + size])
    header = bytes([first]) + packet[1:number_at] + number.to_bytes(size)
    try:
        return keys.payload.decrypt(
            (keys.nonce ^ number).to_bytes(NONCE_BYTES), packet[len(header) :], header
        )
    except InvalidTag:
        return None
