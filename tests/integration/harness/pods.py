"""Manifests, one for each way that the plan treats a pod."""


def bare(name, *, grace=30, container=None, metadata=None, **spec):
    main = {"name": "main", "image": "none", **(container or {})}
    return {
        "metadata": {"name": name, "labels": {"app": name}, **(metadata or {})},
        "spec": {"containers": [main], "terminationGracePeriodSeconds": grace, **spec},
    }


def replica(name, **options):
    return _owned("ReplicaSet", bare(name, **options))


def job(name, **options):
    return _owned("Job", bare(name, restartPolicy="Never", **options))


def daemon(name, **options):
    return _owned("DaemonSet", bare(name, **options))


def critical(name, **options):
    return daemon(name, priorityClassName="system-node-critical", **options)


def mixed():
    """One pod for each of four steps, in stopping order."""
    return [replica("web"), bare("bare"), daemon("logs"), critical("dns")]


def pre_stop(**hook):
    return {"lifecycle": {"preStop": hook}}


def _owned(kind, pod):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "owner", "uid": "1", "controller": True}
    pod["metadata"]["ownerReferences"] = [owner]
    return pod
