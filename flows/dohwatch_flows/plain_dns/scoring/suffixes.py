"""The ICANN section of the Public Suffix List, for compiled code.

The private section is left out, since anyone can add a domain to it, and each name under that domain would
then be counted apart. Wildcard rules are left out for the same reason. Reports apply the whole list.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from publicsuffixlist import PSLFILE

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import find, mix, u8
from dohwatch_flows.plain_dns.scoring.encoding import hash_text
from dohwatch_flows.plain_dns.table import ABSENT, Table, claim_row, find_row, new_table

END_OF_SECTION = b"// ===END ICANN DOMAINS==="
TABLE_SIZE = 1 << 15
ROOT_HASH = 0
NEWLINE, DOT, COMMENT, WILDCARD, EXCEPTION = b"\n./*!"


class Suffixes(NamedTuple):
    text: Bytes
    table: Table


def new_suffixes() -> Suffixes:
    text = Path(PSLFILE).read_bytes()
    return Suffixes(np.frombuffer(text, np.uint8, text.index(END_OF_SECTION)), new_table(TABLE_SIZE))


@compiled
def is_suffix(suffixes: Suffixes, name_hash: int) -> bool:
    """A name's hash is `ROOT_HASH` mixed with that of each label, from the right."""
    return find_row(suffixes.table, name_hash) != ABSENT


@compiled
def load_suffixes(suffixes: Suffixes) -> None:
    """Fill the table, unless that has been done. In Python this would slow every start."""
    text, at = suffixes.text, 0
    if suffixes.table.usage.rows:
        return
    while at < len(text):
        end = find(text, NEWLINE, at, len(text))
        if u8(text, at) not in (COMMENT, EXCEPTION):
            _add_rule(suffixes, at, end)
        at = end + 1


@compiled
def _add_rule(suffixes: Suffixes, start: int, end: int) -> None:
    text, name_hash = suffixes.text, ROOT_HASH
    while end > start and u8(text, end - 1) != WILDCARD:
        at = end
        while at > start and u8(text, at - 1) != DOT:
            at -= 1
        name_hash = mix(name_hash, hash_text(text, at, end))
        claim_row(suffixes.table, name_hash, 0, 0)
        end = at - 1
