"""A node in a scratch folder. `node.Node` puts the parts together."""
