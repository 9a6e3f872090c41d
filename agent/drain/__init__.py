"""Runs a plan against a deadline: evict, stop in place, record."""
