"""Makes the real API server deny one pod's eviction, as an operator's webhook would."""

DENIAL = "this pod must not be evicted"


def deny_eviction(pod, namespace="default"):
    """A policy, and the binding that puts it in force."""
    name = f"{namespace}-{pod}"
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods/eviction"],
    }
    allowed = f"request.namespace != '{namespace}' || request.name != '{pod}'"
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": allowed, "message": DENIAL}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]


def trial_eviction(pod, namespace="default"):
    """The path and the body of a dry run, which shows whether the policy applies yet."""
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    body["deleteOptions"] = {"dryRun": ["All"]}
    return f"/api/v1/namespaces/{namespace}/pods/{pod}/eviction", body
