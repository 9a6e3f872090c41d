"""Evict or stop the pods of one step."""
