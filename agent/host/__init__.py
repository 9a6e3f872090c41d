"""The host: logind, systemd, the journal, netlink, cgroups, mounts and the state folder."""
