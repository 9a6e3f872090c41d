import io
import json

import pytest
import yaml

from agent.core.errors import InputError
from agent.core.pods import Pod, PodStatus
from agent.kube.podjson import parse_pod, read_dump

CORDON = "node.kubernetes.io/unschedulable"
HERE = {"nodeSelector": {"kubernetes.io/hostname": "n1"}}


def item(name="web", metadata=None, status=None, **spec):
    return {
        "kind": "Pod",
        "metadata": {"namespace": "shop", "name": name, "uid": f"uid-{name}", **(metadata or {})},
        "spec": {"nodeName": "n1", "containers": [{"name": "main"}], **spec},
        "status": status or {"phase": "Running"},
    }


def pods_in(data, node=None):
    return read_dump(io.BytesIO(data), node)[0]


def names(document, node=None):
    return [pod.name for pod in pods_in(json.dumps(document).encode(), node)]


def affinity(*nodes):
    match = {"key": "metadata.name", "operator": "In", "values": list(nodes)}
    required = {"nodeSelectorTerms": [{"matchFields": [match]}]}
    wish = {"requiredDuringSchedulingIgnoredDuringExecution": required}
    return {"affinity": {"nodeAffinity": wish}}


def test_a_pod_is_read():
    given = item(
        metadata={
            "labels": {"app": "web"},
            "annotations": {"nodegrace.io/role": "storage"},
            "ownerReferences": [{"kind": "ConfigMap"}, {"kind": "Job", "controller": True}],
            "deletionTimestamp": "2025-01-01T00:00:00Z",
        },
        priority=7,
        terminationGracePeriodSeconds=45,
        restartPolicy="Never",
        containers=[{"name": "main", "lifecycle": {"stopSignal": "SIGQUIT"}}],
        initContainers=[
            {"name": "proxy", "restartPolicy": "Always"},
            {"name": "setup"},
            {"name": "logs", "restartPolicy": "Always"},
        ],
        volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        status={
            "conditions": [{"type": "Ready", "status": "True"}],
            "initContainerStatuses": [{"name": "proxy", "containerID": "cri-o://p1"}],
            "containerStatuses": [{"name": "main", "containerID": "cri-o://m1"}, {"name": "new"}],
        },
    )
    assert parse_pod(given) == Pod(
        "shop",
        "web",
        "uid-web",
        priority=7,
        grace=45,
        controller="Job",
        restarts=False,
        persistent=True,
        own_stop_signal=True,
        role_claim="storage",
        labels={"app": "web"},
        sidecars=("proxy", "logs"),
        status=PodStatus(False, True, True, {"p1": "proxy", "m1": "main"}),
    )


def test_a_manifest_needs_only_a_name():
    assert parse_pod({"metadata": {"name": "a"}, "spec": None}) == Pod("default", "a", "default/a")


def test_no_environment_command_hook_or_annotation_is_kept():
    container = {
        "name": "main",
        "env": [{"name": "PASSWORD", "value": "hunter2"}],
        "command": ["login", "hunter2"],
        "lifecycle": {"preStop": {"exec": {"command": ["logout", "hunter2"]}}},
    }
    applied = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}}
    assert "hunter2" not in repr(parse_pod(item(metadata=applied, containers=[container])))


def test_an_owner_that_is_no_controller_replaces_nothing():
    assert not parse_pod(item(metadata={"ownerReferences": [{"kind": "Job"}]})).replaceable


@pytest.mark.parametrize(("mark", "uid"), [("4f1c", "4f1c"), ("../x", "___x")])
def test_a_mirror_pod_is_static_under_a_uid_that_is_safe_in_a_path(mark, uid):
    pod = parse_pod(item(metadata={"annotations": {"kubernetes.io/config.mirror": mark}}))
    assert (pod.local_uid, pod.critical) == (uid, True)


def test_a_system_class_stands_in_for_a_missing_priority():
    assert parse_pod(item(priorityClassName="system-cluster-critical")).critical


def test_a_whole_number_may_have_a_point():
    assert parse_pod(item(terminationGracePeriodSeconds=45.0)).grace == 45


@pytest.mark.parametrize(
    ("phase", "finished"), [("Succeeded", True), ("Failed", True), ("Pending", False)]
)
def test_a_terminal_phase_is_finished(phase, finished):
    assert parse_pod(item(status={"phase": phase})).status.finished is finished


@pytest.mark.parametrize(
    ("spec", "access"),
    [
        ({"hostNetwork": True}, True),
        ({"hostPID": True}, True),
        ({"hostIPC": True}, True),
        ({"volumes": [{"hostPath": {"path": "/var/log"}}]}, True),
        ({"initContainers": [{"securityContext": {"privileged": True}}]}, True),
        ({"hostNetwork": False, "volumes": [{"emptyDir": {}}]}, False),
    ],
)
def test_host_access(spec, access):
    assert parse_pod(item(**spec)).host_access is access


@pytest.mark.parametrize(
    ("spec", "plugin"),
    [
        ({"volumes": [{"hostPath": {"path": "/var/lib/kubelet/plugins_registry/"}}]}, True),
        ({"containers": [{"name": "node-driver-registrar"}]}, True),
        ({"volumes": [{"hostPath": {"path": "/var/lib/kubelet"}}]}, False),
    ],
)
def test_a_csi_node_plugin_is_known_by_its_registration(spec, plugin):
    assert parse_pod(item(**spec)).csi_plugin is plugin


@pytest.mark.parametrize(
    ("toleration", "place", "pinned"),
    [
        ({"operator": "Exists"}, HERE, True),
        ({"key": CORDON, "effect": "NoSchedule"}, affinity("n1"), True),
        ({"operator": "Exists"}, affinity("n1", "n2"), False),
        ({"operator": "Exists"}, {}, False),
        ({"operator": "Exists", "effect": "NoExecute"}, HERE, False),
        ({"key": "gpu", "operator": "Exists"}, HERE, False),
        ({"key": CORDON, "operator": "Equal", "value": "true"}, HERE, False),
    ],
)
def test_a_pod_is_pinned_if_it_tolerates_the_cordon_and_fits_only_here(toleration, place, pinned):
    assert parse_pod(item(tolerations=[toleration], **place)).pinned is pinned


def test_a_pod_whose_template_names_the_node_is_pinned():
    managed = {"managedFields": [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]}
    assert parse_pod(item(metadata=managed)).pinned
    assert pods_in(json.dumps(item(metadata=managed)).encode())[0].pinned


@pytest.mark.parametrize("write", [json.dumps, lambda d: yaml.safe_dump(d).replace("\n", "\r\n")])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "document",
    [
        {"kind": "List", "items": [item()]},
        {"kind": "PodList", "metadata": {}, "items": [{"metadata": item()["metadata"]}]},
        item(),
        [item()],
    ],
    ids=["List", "PodList", "Pod", "array"],
)
def test_every_form_of_a_dump_gives_the_same_pods(document, encoding, write):
    assert pods_in(write(document).encode(encoding)) == [Pod("shop", "web", "uid-web")]


def test_yaml_documents_add_up_and_a_repeated_pod_counts_once():
    text = yaml.safe_dump_all([item("a"), item("b"), item("a")])
    assert [pod.name for pod in pods_in(text.encode())] == ["a", "b"]


@pytest.mark.parametrize("items", [[], None])
def test_an_empty_list_has_no_pods(items):
    assert names({"kind": "List", "items": items}) == []


def test_a_pod_that_waits_for_a_node_is_left_out():
    assert names([item("a"), item("b", status={"phase": "Pending"}, nodeName=None)]) == ["a"]


def test_one_node_is_chosen_from_several():
    assert names([item("a"), item("b", nodeName="n2")], "n2") == ["b"]


@pytest.mark.parametrize(
    ("node", "told"), [(None, "the pods of n1, n2"), ("n3", "no pod of n3, only those of n1, n2")]
)
def test_the_node_is_never_guessed(node, told):
    with pytest.raises(InputError, match=f"{told}.*--node"):
        names([item("a"), item("b", nodeName="n2")], node)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("", "it is empty"),
        ("NAME READY STATUS\nweb 1/1 Running\n", "not a list of pods.*kubectl get pods"),
        ("items: [{kind: Service, metadata: {name: a}}]", "Services, but no pods"),
        ("items: [{metadata: {name: a}}, 5]", "pod 2: 5 is not a Pod"),
        ("items: 5", "items is 5. It must be a list"),
        (json.dumps(item(terminationGracePeriodSeconds=10**400)), "Seconds is too large"),
        ("metadata: {}", "it has no metadata.name"),
        ("metadata: web", "metadata is not a mapping"),
        ("{metadata: {name: a}, spec: {priority: '5'}}", "spec.priority is '5'.*no quotes"),
        ("{metadata: {name: a}, spec: {priority: .nan}}", "spec.priority is nan"),
        ("{metadata: {name: a}, spec: {containers: [a]}}", "containers is not a list of mappings"),
    ],
)
def test_a_bad_dump_is_refused_by_its_cause(text, told):
    with pytest.raises(InputError, match=told):
        pods_in(text.encode())


def mutations(value):
    """`value` with each one of its parts replaced, in turn, by something of another type."""
    yield from (None, True, 1.5, "x", [], [[]], {}, {"x": None})
    if isinstance(value, dict):
        yield from ({**value, key: new} for key in value for new in mutations(value[key]))
    elif isinstance(value, list):
        yield from ([new] for old in value for new in mutations(old))


def test_no_wrong_type_anywhere_causes_a_traceback():
    rich = item(
        metadata={"ownerReferences": [{"kind": "Job", "controller": True}], "labels": {"a": "b"}},
        status={"conditions": [{"type": "Ready"}], "containerStatuses": [{"containerID": "a"}]},
        tolerations=[{"key": CORDON, "effect": "NoSchedule"}],
        volumes=[{"hostPath": {"path": "/"}}],
        **affinity("n1"),
    )
    results = set()
    for mutated in mutations(rich):
        try:
            results.add(type(parse_pod(mutated)))
        except InputError:
            results.add(InputError)
    assert results == {Pod, InputError}
