# Sets $python, going by file names: asking an interpreter would cost a second start-up.
# The system's default wins if it is 3.11 to 3.14, then the newest of those, then a later one.
find_python() {
    for python in /usr/bin/python3.1[1-4]; do
        [ "$python" -ef /usr/bin/python3 ] && return 0
    done
    for python in /usr/bin/python3.14 /usr/bin/python3.13 /usr/bin/python3.12 \
        /usr/bin/python3.11 /usr/bin/python3.1[5-9] /usr/bin/python3.[2-9][0-9]; do
        [ -x "$python" ] && return 0
    done
    echo "nodegrace: found no Python 3.11 or later in /usr/bin: install one" >&2
    return 1
}
