"""The flow table, and following TLS and QUIC through it. All of this is compiled."""
