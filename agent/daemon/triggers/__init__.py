"""Turn commands, notices and SIGTERM into requests."""
