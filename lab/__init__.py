"""Records labelled traffic from real clients and servers, in network namespaces of its own."""
