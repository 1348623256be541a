"""Who may talk to whom: credentials, mutual TLS for gRPC, keys for HTTP and accounts for Redis."""
