# Deploys two nodes from the template "quickstart", then configures them over SSH.
# The connection comes from PROXMOX_URL, PROXMOX_TOKEN and PROXMOX_CA_FILE. Remove them with `-e state=absent`.

- name: Deploy the nodes
  hosts: localhost
  gather_facts: false
  vars:
    state: present
    ssh_key: ~/.ssh/id_ed25519
    known_hosts: "{{ playbook_dir }}/known_hosts"
  tasks:
    - name: Deploy two nodes, and wait until cloud-init has finished in each
      drover.infra.nodesets:
        name: quickstart
        state: "{{ state }}"
        sets:
          web:
            count: 2
            template: quickstart
            memory: 1GiB
            cloud_init:
              user: ops
              ssh_keys: ["{{ lookup('file', ssh_key + '.pub') }}"]
      register: deployment

    - name: Trust the host keys that came through the hypervisor
      ansible.builtin.copy:
        dest: "{{ known_hosts }}"
        mode: "0644"
        content: |
          # Written by deploy.yml
          {% for node, key in deployment.nodes | subelements('ssh_host_keys') %}
          {{ node.addresses[0] }} {{ key }}
          {% endfor %}

    - name: Add the nodes to the inventory
      ansible.builtin.add_host:
        name: "{{ item.name }}"
        groups: "{{ item.set }}"
        ansible_host: "{{ item.addresses[0] }}"
        ansible_user: "{{ item.user }}"
        ansible_ssh_private_key_file: "{{ ssh_key }}"
        ansible_ssh_extra_args: -o StrictHostKeyChecking=yes -o UserKnownHostsFile={{ known_hosts | quote }}
      loop: "{{ deployment.nodes | selectattr('state', '==', 'running') }}" # in check mode, new nodes are only planned
      loop_control:
        label: "{{ item.name }}"
      changed_when: false

- name: Configure the nodes
  hosts: web
  gather_facts: false
  vars:
    ansible_pipelining: true
    ansible_python_interpreter: /usr/bin/python3
  tasks:
    - name: Leave a greeting
      ansible.builtin.lineinfile:
        path: ~/greeting
        line: Configured by Ansible as {{ inventory_hostname }}
        create: true
        mode: "0644"
