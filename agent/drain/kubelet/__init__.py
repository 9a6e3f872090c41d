"""Pause, stop and start the kubelet."""
