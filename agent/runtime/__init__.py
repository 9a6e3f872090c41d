"""Containers: the CRI client, their processes and their preStop hooks."""
