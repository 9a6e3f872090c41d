# Settings for nodegrace: see nodegrace-config(5). All are optional, and the values shown are
# the defaults unless a comment says otherwise. To use one, remove the "#" before it.
# Preview a change with `nodegrace plan`, and apply it with `systemctl reload nodegrace`.

# The time for all pods. The host is held 15s longer at most. 0s turns draining off.
#shutdownGracePeriod: 120s

# The part of that time that is kept for critical pods. By default, a quarter.
#shutdownGracePeriodCriticalPods: 30s

# Instead of the two settings above: a time for each band of priorities. An example:
#shutdownGracePeriodByPodPriority:
#  - priority: 0
#    shutdownGracePeriodSeconds: 60
#  - priority: 100000
#    shutdownGracePeriodSeconds: 30
#  - priority: 2000000000
#    shutdownGracePeriodSeconds: 30

# On a cgroup v1 host, refuse to start instead of warning.
#failCgroupV1: false

# The format (text or json) is used outside systemd. Verbosity 2 and up adds debug entries.
#logging:
#  format: text
#  verbosity: 0

# These four are discovered. Set one only if `nodegrace check` finds it wrong. Examples:
#nodeName: worker-1
#kubeconfig: /etc/kubernetes/kubelet.conf
#containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
#kubeletUnit: kubelet.service

# With false there is no cordon, and every pod is stopped in place: for one-node clusters.
#evict: true

# Take the node out of external load balancers during a drain, and give them time to notice.
# That time comes out of the total, and is cut to half of the first step's.
#excludeFromLoadBalancers: false
#loadBalancerSettleTime: 0s

# The time for each of the folders pre-drain.d, post-drain.d and resume.d beside this file.
#hookTimeout: 10s

# By default nodegrace.prom in the first of /var/lib/prometheus/node-exporter and
# /var/lib/node_exporter/textfile_collector that exists, else in /run/nodegrace.
# Another folder needs ReadWritePaths= in a drop-in: `systemctl edit nodegrace`.
#metricsFile: /var/lib/prometheus/node-exporter/nodegrace.prom

# Namespaces whose pods may claim a role without having host access.
#trustedNamespaces: [kube-system]

# Rules that give pods a role, tried before the built-in ones. The roles, in stopping order:
# workload, service, storage, network, control-plane. Names and label values are globs.
# A rule with no namespace applies only to pods that may claim a role. An example:
#roles:
#  - role: storage
#    namespace: storage-system
#    name: engine-*
#    labels:
#      app: engine
