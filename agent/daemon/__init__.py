"""The service: wiring, triggers, the D-Bus interface and the return after a drain."""
