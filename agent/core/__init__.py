"""Pods, settings, roles and the plan: pure, with no I/O and no clock."""
