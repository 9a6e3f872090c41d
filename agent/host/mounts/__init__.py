"""The mount table, pods' volumes, and the mounts that stopped pods leave."""
