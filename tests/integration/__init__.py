"""The real agent against a real bus and API server, and fakes of the rest of a node."""
