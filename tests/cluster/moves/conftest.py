import asyncio

import pytest

from tests.integration.harness.waiting import until

ACT_AS = ("auth", "can-i", "impersonate", "users/nodegrace:mover")
AS_A_NODE = ("--as=system:node:probe", "--as-group=system:nodes")


@pytest.fixture
async def granted(site):
    """A site whose nodes may move pods."""
    await site.set_up("--allow-moves")

    async def applies():
        return not (await site.kubectl(*ACT_AS, *AS_A_NODE)).returncode

    await until("the grant", applies)
    yield site
    for name in ("nodegrace-act-as-mover", "nodegrace-mover"):
        path = f"/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{name}"
        await asyncio.to_thread(site.api.delete, path)
