#include python.sh

# The service cannot write under /usr, so without this it would compile at every start.
compile_bytecode() (
    umask 022
    find_python && sed 's|^|/usr/lib/nodegrace/|' /usr/lib/nodegrace/precompile.list |
        timeout 600 xargs -n 64 -P "$(nproc)" "$python" -I -S -m compileall -q
)
