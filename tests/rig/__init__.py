"""A real control plane, and a real node that can really be powered off."""
