"""The host. The modules here handle the agent's own files; each folder is one outside part."""
