"""Take turns with the cluster's other nodes, so that a planned reboot never takes it down."""
