- name: Reload nodegrace
  ansible.builtin.systemd:
    name: nodegrace.service
    state: reloaded
