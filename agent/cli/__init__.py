"""One module a command. The only layer that prints or exits."""
