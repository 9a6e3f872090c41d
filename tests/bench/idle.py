"""What the agent costs while nothing happens."""

import time

from tests.rig.agent import Agent

WINDOW = 60  # long enough to take in the agent's periodic checks


def _sample(node, pid):
    text = node.run(f"""
        systemctl show -p CPUUsageNSec -p IPEgressBytes -p IPIngressBytes nodegrace | tr = :
        grep -h -e ^VmRSS -e ^write_bytes /proc/{pid}/status /proc/{pid}/io
        read now _ </proc/uptime; echo now:$now
    """)
    fields = (line.split(":") for line in text.splitlines())
    return {name: float(value.split()[0]) for name, value in fields}


def measure(node):
    node.run("systemctl set-property --runtime nodegrace IPAccounting=yes")
    pid = Agent(node).unit("MainPID")
    before = _sample(node, pid)
    time.sleep(WINDOW)
    after = _sample(node, pid)
    rate = {name: (after[name] - before[name]) / (after["now"] - before["now"]) for name in after}
    return {
        "resident": after["VmRSS"] / 1024,
        "cpu": rate["CPUUsageNSec"] / 1e9 * 100,
        "sent": rate["IPEgressBytes"] * 60,
        "received": rate["IPIngressBytes"] * 60,
        "written": rate["write_bytes"] * 60,
    }
