"""The node's pods, containers and kubelet, as the daemon knows them."""
