"""ZeroMQ sockets, and their access control."""
