"""Asks a suspected server a real DNS query. An answer proves a resolver; silence proves nothing."""
