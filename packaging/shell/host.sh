# False in a chroot, even in one that shares the host's /run.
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
