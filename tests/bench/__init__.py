"""nodegrace against the kubelet's own graceful shutdown, on the same node and pods."""
