# A Talos cluster. Each node gets its machine configuration as it stands. Override any variable with -e.
# The connection comes from PROXMOX_URL, PROXMOX_TOKEN and PROXMOX_CA_FILE.

- name: Deploy the Talos nodes
  hosts: localhost
  gather_facts: false
  vars:
    state: present
    workers: 2
    subnet: 192.0.2.0/24
    gateway: 192.0.2.1
  tasks:
    - name: Deploy the nodes, and wait until each has its address
      drover.infra.nodesets:
        name: talos
        state: "{{ state }}"
        wait: running
        defaults:
          template: talos
          cpu_type: x86-64-v2-AES
          cores: 2
          memory: 4GiB
          disk: 20GiB
          networks:
            - {bridge: vmbr0, subnet: "{{ subnet }}", gateway: "{{ gateway }}", dns: ["{{ gateway }}"]}
          cloud_init:
            user_data_format: raw
          # Talos keeps its own configuration from the first boot on. Change it with talosctl.
          ignore_changes: [cloud_init]
        sets:
          control:
            count: 3
            networks: [{offset: 10}]
            cloud_init:
              user_data: "{{ lookup('file', 'controlplane.yaml', rstrip=false) }}"
          worker:
            count: "{{ workers }}"
            networks: [{offset: 20}]
            cloud_init:
              user_data: "{{ lookup('file', 'worker.yaml', rstrip=false) }}"
      register: cluster

    - name: Show each node's address
      ansible.builtin.debug:
        msg: "{{ item.name }} is at {{ item.addresses | join(', ') }}"
      loop: "{{ cluster.nodes }}"
      loop_control:
        label: "{{ item.name }}"
