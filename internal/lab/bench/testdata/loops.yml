- name: Make the VMs with community.general
  hosts: localhost
  gather_facts: false
  vars:
    indexes: "{{ range(nodes) | list }}"
    id: "{{ first_id + item }}"
  module_defaults:
    community.general.proxmox_kvm: &login
      api_host: "{{ api_host }}"
      api_user: "{{ api_user }}"
      api_token_id: "{{ api_token_id }}"
      api_token_secret: "{{ api_token_secret }}"
      validate_certs: true
    community.general.proxmox_disk: *login
  tasks:
    - name: Clone
      community.general.proxmox_kvm:
        node: "{{ host }}"
        clone: by-id
        vmid: "{{ template }}"
        newid: "{{ id }}"
        name: bench-{{ item }}
        full: false
        format: unspecified
      loop: "{{ indexes }}"

    - name: Configure
      community.general.proxmox_kvm:
        node: "{{ host }}"
        vmid: "{{ id }}"
        name: bench-{{ item }}
        update: true
        cores: 2
        memory: 64
        ciuser: ops
        ipconfig: {ipconfig0: "ip=192.0.2.{{ 10 + item }}/24,gw=192.0.2.1"}
      loop: "{{ indexes }}"

    - name: Resize
      community.general.proxmox_disk:
        vmid: "{{ id }}"
        disk: scsi0
        size: 8G
        state: resized
      loop: "{{ indexes }}"

    - name: Start, stop and delete
      community.general.proxmox_kvm:
        node: "{{ host }}"
        vmid: "{{ first_id }}"
        state: "{{ item }}"
        force: true
      loop: [started, stopped, absent]
      tags: [never, lifecycle]
