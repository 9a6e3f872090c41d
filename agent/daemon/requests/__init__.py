"""Carry out one request at a time, as its row in the policy table says."""
