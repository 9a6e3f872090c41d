"""Adapters for the clouds' warnings. Each is imported only if the settings turn it on."""
