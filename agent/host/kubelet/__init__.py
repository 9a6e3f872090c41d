"""The kubelet on this host: where it is, how it will start next, and its process."""
