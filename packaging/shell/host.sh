# This is false in a chroot, even in one that shares the host's /run.
systemd_runs() {
    [ -d /run/systemd/system ] && ! systemd-detect-virt --quiet --chroot
}

# Has the journal, systemd and the bus read the package's files, or forget them. The bus
# notices a new policy by itself, but perhaps only after the agent has asked for its name.
reload_host() {
    timeout 60 journalctl --update-catalog || true
    systemd_runs || return 0
    timeout 120 systemctl --system daemon-reload || true
    timeout 60 busctl call org.freedesktop.DBus /org/freedesktop/DBus org.freedesktop.DBus \
        ReloadConfig || true
}

warn_of_standby() {
    systemd_runs || return 0
    case $(timeout 30 systemctl show --value --property=StatusText nodegrace.service) in
    "Standing by"*)
        echo "nodegrace: the kubelet's own graceful shutdown is on, so nodegrace stands by." >&2
        echo "nodegrace: 'nodegrace check' gives the change that hands over on this node." >&2
        ;;
    esac
}
