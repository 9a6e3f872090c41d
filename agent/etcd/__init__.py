"""The etcd cluster that has a member on this host."""
