"""The mount table, pods' volumes, the mounts that stopped pods leave, and swap."""
