# Prometheus alert rules for the metrics that nodegrace hands to node_exporter.
groups:
  - name: nodegrace
    rules:
      - alert: NodegraceNodeUnprotected
        expr: nodegrace_protected == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A shutdown of {{ $labels.instance }} would not stop its pods in order.
          description: Run `nodegrace check` on the node for the cause and its fix.

      - alert: NodegraceSettingsInvalid
        expr: nodegrace_settings_valid == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has a nodegrace settings file that cannot be used."
          description: Run `nodegrace check` on the node for the mistake and its fix.

      - alert: NodegraceCgroupV1
        expr: nodegrace_cgroup_version == 1
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} uses cgroup v1."
          description: >-
            From Kubernetes 1.35 the kubelet refuses cgroup v1 by default.
            Run `nodegrace check` on the node for the steps to migrate.

      # The gauge stands until the next drain, so the alert is limited to a day.
      - alert: NodegracePodsKilled
        expr: >-
          nodegrace_last_drain_pods{outcome="killed"} > 0
          and ignoring (outcome)
          time() - nodegrace_last_drain_end_time_seconds < 86400
        labels:
          severity: warning
        annotations:
          summary: The last drain of {{ $labels.instance }} killed {{ $value }} pod(s).
          description: Run `nodegrace report` on the node to see which, and what would save them.
