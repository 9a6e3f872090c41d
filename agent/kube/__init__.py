"""The Kubernetes API: credentials, the pod watch, evictions, the Node and Events."""
