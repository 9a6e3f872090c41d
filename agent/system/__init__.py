"""What every adapter needs of the operating system: waits, child processes and signals."""
