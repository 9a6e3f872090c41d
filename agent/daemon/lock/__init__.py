"""Hold the inhibitor lock, and hear from logind of a shutdown."""
