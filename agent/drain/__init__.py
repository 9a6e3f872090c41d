"""Runs a plan against a deadline. `run.py` has the phases, and is the place to start reading."""
