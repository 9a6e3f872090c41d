remove_bytecode() {
    [ -d /usr/lib/nodegrace ] || return 0
    find /usr/lib/nodegrace -name __pycache__ -type d -prune -exec rm -rf {} +
}
