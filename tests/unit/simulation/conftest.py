import gc
import warnings

import pytest


@pytest.fixture(autouse=True)
def _killed_processes_tidy_nothing_up():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        yield
        gc.collect()
