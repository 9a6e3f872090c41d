"""Whole clusters with no guest: a real control plane and etcd, real agents, stand-in kubelets."""
