# ansible-playbook -i INVENTORY packaging/ansible/install.yaml -e nodegrace_package=/path/to/the.deb
# It applies to every host of the inventory: choose the nodes with --limit.
- name: Protect the nodes with nodegrace
  hosts: all
  become: true
  gather_facts: false
  roles: [nodegrace]
