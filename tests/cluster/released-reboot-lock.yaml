# The lock behind nodegrace's maxUnavailable. Apply it once for the cluster.
# Each key of the ConfigMap's data names a node that holds a reboot slot.
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: kube-system
  name: nodegrace-reboot-lock
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-system
  name: nodegrace-reboot-lock
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nodegrace-reboot-lock]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-system
  name: nodegrace-reboot-lock
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodegrace-reboot-lock
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
