"""The mock of the metadata services, served from a thread."""

import contextlib
import threading

from tests.rig.clouds import Clouds


@contextlib.contextmanager
def serving(inside=contextlib.nullcontext):
    with inside():
        clouds = Clouds()
    with clouds:
        threading.Thread(target=clouds.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield clouds
        finally:
            clouds.shutdown()
