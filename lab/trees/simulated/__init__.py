"""DoHLyzer rows that are computed: simulated conversations, carried over TCP and put through the meter."""
