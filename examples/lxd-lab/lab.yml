# One control node and `workers` workers, with addresses from .100 upward. Remove them with `-e state=absent`.
# It uses the default remote of your lxc configuration, unless LXD_URL names a server.

- name: Deploy the lab
  hosts: localhost
  gather_facts: false
  vars:
    state: present
    workers: 3
    bridge: lxdbr0
    subnet: 192.0.2.0/24
    gateway: 192.0.2.1
    # The public keys of your SSH agent, unless SSH_PUBLIC_KEY gives one.
    ssh_keys: "{{ lookup('env', 'SSH_PUBLIC_KEY') or lookup('pipe', 'ssh-add -L') }}"
    # USER@HOST of the LXD server, where its bridge cannot be reached from here.
    jump: ""
  tasks:
    - name: Deploy the nodes, and wait until cloud-init has finished in each
      drover.infra.nodesets:
        name: lab
        state: "{{ state }}"
        lxd:
          url: "{{ lookup('env', 'LXD_URL') }}"
          fingerprint: "{{ lookup('env', 'LXD_FINGERPRINT') }}"
          client_cert: "{{ lookup('env', 'LXD_CLIENT_CERT') }}"
          client_key: "{{ lookup('env', 'LXD_CLIENT_KEY') }}"
        defaults:
          template: lab
          networks:
            - {bridge: "{{ bridge }}", subnet: "{{ subnet }}", offset: 100, gateway: "{{ gateway }}", dns: ["{{ gateway }}"]}
          cloud_init:
            user: mgmt
            ssh_keys: "{{ ssh_keys }}"
            hosts_file: true
            network_config_template: "{{ lookup('file', 'netplan.yaml.tftpl') }}"
        sets:
          control:
            nodes: {control: {}}
          worker:
            count: "{{ workers }}"
            update: {remove: true, replace: true, health: systemctl is-active ssh.service ssh.socket}
      register: lab

    - name: Trust the host keys that came through LXD
      ansible.builtin.copy:
        dest: "{{ playbook_dir }}/known_hosts"
        mode: "0644"
        content: |
          # Written by lab.yml.
          {% for node, key in lab.nodes | subelements('ssh_host_keys') %}
          {{ node.addresses[0] }} {{ key }}
          {% endfor %}

    - name: Add the nodes to the inventory
      ansible.builtin.add_host:
        name: "{{ item.name }}"
        groups: lab
        ansible_host: "{{ item.addresses[0] }}"
        ansible_user: "{{ item.user }}"
        ansible_ssh_common_args: >-
          -o StrictHostKeyChecking=yes -o UserKnownHostsFile={{ (playbook_dir + '/known_hosts') | quote }}
          -o ProxyJump={{ (jump or 'none') | quote }}
      loop: "{{ lab.nodes | selectattr('state', 'eq', 'running') }}"
      loop_control:
        label: "{{ item.name }}"
      changed_when: false

- name: Tell older nodes of newer ones
  hosts: lab
  gather_facts: false
  become: true
  vars:
    ansible_pipelining: true
    ansible_python_interpreter: /usr/bin/python3
  tasks:
    - name: Keep /etc/hosts current
      ansible.builtin.blockinfile:
        path: /etc/hosts
        marker: "# {mark} DROVER HOSTS"
        block: "{{ hostvars.localhost.lab.hosts_file }}"
