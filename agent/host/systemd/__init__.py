"""systemd and logind: the bus, the inhibitor lock, units, cgroups and the journal."""
