"""Moves, on a real control plane and behind a real Traefik."""
