#!/bin/sh
#include python.sh

find_python || exit 1
# -I and -S keep out the environment and site-packages. exec makes Python systemd's main process.
exec "$python" -I -S @ENTRY@ "$@"
