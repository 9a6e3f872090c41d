"""What pods from before a reboot can leave behind on the node."""

from tests.rig import host, image


def leaked_addresses(node):
    leased = {name for name in node.run(f"ls {image.ADDRESS_STORE}").split() if name[0].isdigit()}
    return leased - {pod["status"].get("podIP") for pod in node.cluster.pods()}


def sandboxes(node, pods):
    """Those that the runtime knows for these pods."""
    label = 'labels."io.cri-containerd.kind"==sandbox,labels."io.kubernetes.pod.uid"=='
    filters = " ".join(f"""'{label}"{pod["metadata"]["uid"]}"'""" for pod in pods)
    return set(node.run(f"ctr --namespace k8s.io containers list -q {filters}").split())


def after_collection(node, pods):
    """The kubelet collects sandboxes once a minute."""
    return host.settle(lambda: leaked_addresses(node) | sandboxes(node, pods), timeout=150, every=3)
