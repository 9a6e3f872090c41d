"""Put the node back after a drain, and tell when it is well."""
