"""A program that lazily unmounts its arguments. The agent runs it in the host's mount namespace.

`umount --lazy` would read the whole mount table again for each of them.
"""

import ctypes
import os
import sys

_MNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8

if __name__ == "__main__":
    libc = ctypes.CDLL(None)
    for point in sys.argv[1:]:
        # A failure is ignored: the runtime may have been quicker, and systemd unmounts the rest.
        libc.umount2(os.fsencode(point), _MNT_DETACH | _UMOUNT_NOFOLLOW)
