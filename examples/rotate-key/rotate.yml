# Gives the running nodes of a deployment a new SSH key, with no restart and no replacement.
# The connection comes from PROXMOX_URL, PROXMOX_TOKEN and PROXMOX_CA_FILE.

- name: Find the nodes
  hosts: localhost
  gather_facts: false
  vars:
    known_hosts: "{{ playbook_dir }}/known_hosts"
  tasks:
    - name: Read the deployment
      drover.infra.nodesets_info:
        name: "{{ (lookup('file', deployment) | from_yaml).name }}"
      register: found

    - name: Refuse if a node is not running, as it would keep the old key
      ansible.builtin.assert:
        that: found.nodes | rejectattr('state', '==', 'running') | length == 0
        quiet: true

    - name: Trust the host keys that came through the hypervisor
      ansible.builtin.copy:
        dest: "{{ known_hosts }}"
        mode: "0644"
        content: |
          # Written by rotate.yml
          {% for node, key in found.nodes | subelements('ssh_host_keys') %}
          {{ node.addresses | first }} {{ key }}
          {% endfor %}

    - name: Add the nodes to the inventory
      ansible.builtin.add_host:
        name: "{{ item.name }}"
        groups: nodes
        ansible_host: "{{ item.addresses | first }}"
        ansible_user: "{{ item.user }}"
        ansible_ssh_extra_args: -o StrictHostKeyChecking=yes -o UserKnownHostsFile={{ known_hosts | quote }}
      loop: "{{ found.nodes }}"
      loop_control:
        label: "{{ item.name }}"
      changed_when: false

- name: Add the new key beside the old one
  hosts: nodes
  gather_facts: false
  any_errors_fatal: true
  vars:
    # Either key may log in, so that a run that was cut off can be repeated.
    ansible_ssh_args: -i {{ old_key | quote }} -i {{ new_key | quote }}
  tasks:
    - name: Authorize the new key
      ansible.builtin.lineinfile:
        path: ~/.ssh/authorized_keys
        line: "{{ lookup('file', new_key + '.pub') }}"

- name: Log in with the new key, and remove the old one
  hosts: nodes
  gather_facts: false
  any_errors_fatal: true
  vars:
    ansible_ssh_args: -i {{ new_key | quote }} -o IdentitiesOnly=yes
  tasks:
    - name: Remove the old key
      ansible.builtin.lineinfile:
        path: ~/.ssh/authorized_keys
        search_string: "{{ lookup('file', old_key + '.pub').split()[1] }}"
        state: absent

- name: Record the change
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Tell Drover that the nodes have the keys that the deployment lists
      drover.infra.nodesets:
        src: "{{ deployment }}"
        defaults:
          update:
            accept: [cloud_init.ssh_keys]
