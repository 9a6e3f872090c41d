"""`kubectl nodegrace`: it runs on an administrator's machine, and never talks to a node."""
