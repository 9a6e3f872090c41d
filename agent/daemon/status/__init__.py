"""Show the daemon's state to systemd, D-Bus and Prometheus."""
