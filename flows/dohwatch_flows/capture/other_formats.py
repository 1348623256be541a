"""Naming the files that people mistake for captures, and saying what to give in their place."""

import re

SNIFFED_BYTES = 1024

_NO_RECORDS = "which lacks the sizes and times of TLS records; give a packet capture"
_UNPACK = "unpack it and give the captures in it"
_CONVERT = "convert it with Wireshark's `editcap FILE out.pcapng`"
_SIGNATURES = {
    rb'#separator |\{[^\n]*"id\.orig_h"|\{"(_path|ts)":': ("a Zeek log", _NO_RECORDS),
    rb'\{[^\n]*"event_type" ?:': ("Suricata's EVE log", f"{_NO_RECORDS}, such as its `pcap-log` writes"),
    rb"\x0c\xa5[\x01\x02]\0|\xa5\x0c\0[\x01\x02]": ("NetFlow from nfcapd", _NO_RECORDS),
    rb"\0\x0a.{14}(\0[\x02\x03]|[^\0].)": ("IPFIX", _NO_RECORDS),
    rb"\0[\x05\x09]\0[^\0].{16}": ("NetFlow", _NO_RECORDS),
    rb".{257}ustar": ("a tar archive", _UNPACK),
    rb"PK(\x03\x04|\x05\x06|\x07\x08)": ("a zip archive", _UNPACK),
    rb"7z\xbc\xaf\x27\x1c": ("a 7z archive", _UNPACK),
    rb"Rar!\x1a\x07": ("a RAR archive", _UNPACK),
    rb"MSCF\0\0\0\0": ("a cabinet archive", _UNPACK),
    rb"\x02\x21\x4c\x18": ("lz4's legacy format", "decompress it with `lz4 -d`"),
    rb"snoop\0\0\0": ("a snoop capture", _CONVERT),
    rb"GMBU|RTSS": ("a Network Monitor capture", _CONVERT),
}


def other_format(start: bytes) -> str | None:
    """What a file that starts like this is, and what to do about it."""
    for signature, (name, advice) in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return f"{name}{',' if advice.startswith(_NO_RECORDS) else ';'} {advice}"
    return None
