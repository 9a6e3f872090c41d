"""Will the kubelet come back as the same node?"""

import re
import shlex
from ipaddress import ip_address

from agent.checks.facts import Facts
from agent.checks.kubelet import NO_START, run_before_kubelet
from agent.checks.verdict import Verdict, fail, known, ok, skip, warn
from agent.host.files import read_text
from agent.host.hardware import has_address
from agent.host.paths import Paths

_HOSTNAME = "/etc/hostname"
_NO_NAME = ("", "localhost", "localhost.localdomain")  # the network then gives the name


def node_name(facts: Facts) -> Verdict:
    paths, flags = facts.paths, known(facts.config).flags
    if not (certified := known(facts.credentials).node_name):
        return skip("the kubelet's credentials have no certificate that names the node")
    if flags.get("cloud-provider", "") not in ("", "external"):
        return skip("the cloud provider names the node")
    running = (read_text(paths.proc / "sys/kernel/hostname") or "").strip().lower()
    stored = [*re.findall(r"(?m)^\s*([^#\s]+)", read_text(paths(_HOSTNAME)) or ""), ""][0].lower()
    if name := flags.get("hostname-override", "").strip().lower():
        source, is_sure = "the flag --hostname-override", True
    elif stored not in _NO_NAME:
        name, source = stored, _HOSTNAME
        # If this boot had the same file and ended with another name, something else sets it.
        is_overruled = running == certified and not _changed_since_boot(paths, _HOSTNAME)
        is_sure = not (is_overruled or _cloud_init_sets_the_name(paths))
    elif name := running:
        source, is_sure = "the host's name", False
    else:
        return skip("the host's name is not known")
    if name == certified:
        return ok(f"{source} gives the node's name, {name}")
    clash = f"{source} names it {name}, and its certificate is for {certified}"
    fix = f"Start the kubelet with --hostname-override={shlex.quote(certified)}."
    if is_sure and not re.search(r"(?i)hostname", run_before_kubelet(facts)):
        return fail(f"the node will not rejoin: {clash}", fix)
    return warn(f"the node rejoins only if the boot gives it its old name: {clash}", fix)


def _changed_since_boot(paths: Paths, file: str) -> bool:
    booted = re.search(r"(?m)^btime (\d+)", read_text(paths.proc / "stat") or "")
    return not booted or paths(file).stat().st_ctime > int(booted[1])


def _cloud_init_sets_the_name(paths: Paths) -> bool:
    files = [paths("/etc/cloud/cloud.cfg"), *sorted(paths("/etc/cloud/cloud.cfg.d").glob("*.cfg"))]
    text = "\n".join(read_text(file) or "" for file in files)
    preserves = ["false", *re.findall(r"(?m)^preserve_hostname:\s*(\w+)", text)][-1]
    is_on = files[0].exists() and not paths("/etc/cloud/cloud-init.disabled").exists()
    return is_on and preserves.lower() not in ("true", "yes")


def node_address(facts: Facts) -> Verdict:
    config = known(facts.config)
    if _is_foreign(address := str(config.values.get("address", ""))):
        message = f"it listens on {address}, which is not an address of this host"
        return fail(f"{NO_START}: {message}", f"Correct address in {config.where('address')}.")
    # The kubelet starts all the same, and a cloud provider may know the address as the node's.
    for each in config.flags.get("node-ip", "").split(","):
        if not config.flags.get("cloud-provider") and _is_foreign(each):
            message = f"--node-ip is {each}, which is not an address of this host"
            return warn(f"{message}, so the Node's addresses will not be set", "Correct --node-ip.")
    return ok("the kubelet is given no address that this host lacks")


def _is_foreign(text: str) -> bool:
    try:
        address = ip_address(text.strip())
    except ValueError:
        return False  # it is not set, or the kubelet's own validation reports it
    return not address.is_unspecified and not has_address(address)
