"""DNS in the clear, on port 53, and DNSCrypt."""
