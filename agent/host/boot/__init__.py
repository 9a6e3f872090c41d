"""What the host's next boot will load and wait for."""
