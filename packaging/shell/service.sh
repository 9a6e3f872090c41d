# The rpm's counterpart of deb-systemd-invoke. It never fails, so that the transaction does not.
control_service() {
    systemd_runs || return 0
    if [ -x /usr/sbin/policy-rc.d ]; then
        /usr/sbin/policy-rc.d nodegrace.service "$1"
        [ $? -ne 101 ] || return 0
    fi
    timeout 120 systemctl "$1" nodegrace.service ||
        echo "nodegrace: could not $1 the service: see journalctl -u nodegrace" >&2
}
