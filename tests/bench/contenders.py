"""Hands the node's shutdown to one contender, and takes it from the other."""

from tests.rig import host
from tests.rig.agent import Agent

CONTENDERS = ("kubelet", "nodegrace")


def appoint(node, contender, load):
    if node.locks() == [contender]:
        return
    agent = Agent(node)
    installed = agent.unit("LoadState") == "loaded"
    if contender == "kubelet":
        if installed:
            node.run("systemctl disable --now nodegrace")
        node.configure_kubelet(**load.settings)
    else:
        if "kubelet" in node.locks():
            node.configure_kubelet()
        if not installed:
            agent.install()
        agent.write_settings(**load.settings)
        node.run("systemctl enable nodegrace; systemctl restart nodegrace")
        agent.await_state("protected")
    host.until(f"{contender} alone to hold a lock", lambda: node.locks() == [contender], every=1)
