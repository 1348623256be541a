"""Telling encoded data from words, and how much data a character of it holds."""

from itertools import product
from string import ascii_lowercase

import numpy as np

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import mix, u8
from dohwatch_flows.plain_dns.table import FNV_PRIME

VOWELS = "aeiouy"
CONSONANT_PAIRS = (
    "bl br ch ck cl cr ct dr ds ff fl fr ft gh gl gn gr ks ld ll ls lt mb mm mp ms nc nd ng nk nn ns nt "
    "ph pl pp pr ps pt rc rd rg rk rl rm rn rr rs rt rv sc sh sk sl sm sp ss st sw tc th tr ts tt tw wh wn ws"
)
LETTERS = len(ascii_lowercase)
FIRST_LETTER, LAST_LETTER, LAST_HEX_LETTER = b"azf"
FIRST_CAPITAL, LAST_CAPITAL = b"AZ"
FIRST_DIGIT, LAST_DIGIT = b"09"
FIRST_PRINTABLE, LAST_PRINTABLE = b" ~"
HYPHEN, UNDERSCORE = b"-_"


def word_pairs() -> Bytes:
    """For each pair of letters, whether it is common in words."""
    pairs = np.zeros((LETTERS, LETTERS), np.uint8)
    with_vowel = [pair for pair in product(VOWELS, ascii_lowercase) if pair[0] != pair[1]]
    for first, second in (*with_vowel, *(pair[::-1] for pair in with_vowel), "ee", "oo"):
        pairs[ord(first) - FIRST_LETTER, ord(second) - FIRST_LETTER] = 1
    for pair in CONSONANT_PAIRS.split():
        pairs[ord(pair[0]) - FIRST_LETTER, ord(pair[1]) - FIRST_LETTER] = 1
    return pairs.ravel()


@compiled
def lower(byte: int) -> int:
    return byte | 0x20 if FIRST_CAPITAL <= byte <= LAST_CAPITAL else byte


@compiled
def is_letter(byte: int) -> bool:
    return FIRST_LETTER <= lower(byte) <= LAST_LETTER


@compiled
def is_digit(byte: int) -> bool:
    return FIRST_DIGIT <= byte <= LAST_DIGIT


@compiled
def is_hex(byte: int) -> bool:
    return is_digit(byte) or FIRST_LETTER <= lower(byte) <= LAST_HEX_LETTER


@compiled
def is_printable(byte: int) -> bool:
    return FIRST_PRINTABLE <= byte <= LAST_PRINTABLE


@compiled
def hash_text(data: Bytes, at: int, end: int) -> int:
    """Without regard to case, which resolvers change at random to make forged answers harder."""
    digest = end - at
    for index in range(at, end):
        digest = (digest ^ lower(u8(data, index))) * FNV_PRIME
    return mix(digest, 0)


@compiled
def capitals(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """How many there are, and a hash of their places, which is 0 if there are none."""
    count = places = 0
    for index in range(at, end):
        if FIRST_CAPITAL <= u8(data, index) <= LAST_CAPITAL:
            count, places = count + 1, mix(places + 1, index - at + 2)
    return count, places


@compiled
def looks_encoded(pairs: Bytes, data: Bytes, at: int, end: int) -> bool:
    """Whether over a third of the neighbouring characters would be odd in a word.

    That holds for about a tenth of them in words, half in random letters, and more in base32 or hex.
    """
    odd = 0
    for index in range(at + 1, end):
        first, second = lower(u8(data, index - 1)), lower(u8(data, index))
        letters = is_letter(first) and is_letter(second)
        if not (letters and pairs[(first - FIRST_LETTER) * LETTERS + second - FIRST_LETTER]):
            odd += 1
    return 3 * odd > end - at - 1


@compiled
def alphabet_bits(data: Bytes, at: int, end: int) -> int:
    """The bits in a character of the smallest usual encoding that fits: hex, base32, base64 or bytes."""
    small = capital = beyond_hex = False
    for index in range(at, end):
        byte = u8(data, index)
        if not is_printable(byte):
            return 8
        small |= FIRST_LETTER <= byte <= LAST_LETTER
        capital |= FIRST_CAPITAL <= byte <= LAST_CAPITAL
        beyond_hex |= not is_hex(byte)
    return 4 if not beyond_hex else 6 if small and capital else 5
