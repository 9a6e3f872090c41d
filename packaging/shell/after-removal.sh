remove_runtime_files() {
    rm -f /var/lib/prometheus/node-exporter/nodegrace.prom \
        /var/lib/node_exporter/textfile_collector/nodegrace.prom
    systemd_runs || return 0
    rm -rf /run/nodegrace
    if [ -e /run/systemd/logind.conf.d/zz-nodegrace.conf ]; then
        rm -f /run/systemd/logind.conf.d/zz-nodegrace.conf
        timeout 30 systemctl kill --kill-who=main --signal=HUP systemd-logind.service || true
    fi
    rmdir /run/systemd/logind.conf.d 2>/dev/null || true
    timeout 30 systemctl reset-failed nodegrace.service 2>/dev/null || true
}
