import json
from types import SimpleNamespace

import pytest

from agent.core.errors import ContainerError
from agent.runtime.cri import Listed
from agent.runtime.prestop import run_prestop


async def test_an_http_hook_for_a_pod_with_no_known_address_fails():
    async def address(_sandbox):
        return ""

    container = Listed("id", "main", hook=json.dumps({"httpGet": {"port": 1}}))
    with pytest.raises(ContainerError, match="IP address is not known"):
        await run_prestop(SimpleNamespace(address=address), container, "", 60, None)
