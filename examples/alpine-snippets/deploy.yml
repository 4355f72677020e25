# Linked clones of an Alpine template, with your own cloud-init files. Override any variable with -e.
# The connection comes from PROXMOX_URL, PROXMOX_TOKEN and PROXMOX_CA_FILE.

- name: Deploy the Alpine clones
  hosts: localhost
  gather_facts: false
  vars:
    state: present
    hostname: alpine
    count: 2
    host: pve1
    storage: local-zfs
    vlan: 10
    ssh_key: ~/.ssh/id_ed25519.pub
    # `disk` needs only the token. `snippets` copies the files to the host with the login below.
    seed: disk
    hypervisor_ssh:
      user: drover
  tasks:
    - name: Deploy the clones, and wait until cloud-init has finished in each
      drover.infra.nodesets:
        name: "{{ hostname }}"
        state: "{{ state }}"
        proxmox:
          ssh: "{{ hypervisor_ssh }}"
        sets: "{{ {hostname: {'count': count}} }}"
        defaults:
          template: 10GB-Alpine-Cloud
          distro: alpine
          hosts: ["{{ host }}"]
          sockets: 1
          cores: 1
          cpu_type: host
          memory: 2048
          agent: true
          disk: 10GiB
          storage: "{{ storage }}"
          boot_disk: {bus: virtio, iothread: true}
          networks:
            - {bridge: vmbr0, model: virtio, vlan: "{{ vlan }}"}
          proxmox: {clone: linked, scsi_controller: virtio-scsi-pci, seed: "{{ seed }}"}
          cloud_init:
            ssh_keys: ["{{ lookup('file', ssh_key) }}"]
            user_data: "{{ lookup('file', 'cloud-init/user-data', rstrip=false) }}"
            vendor_data: "{{ lookup('file', 'cloud-init/vendor-data', rstrip=false) }}"
            network_config: "{{ lookup('file', 'cloud-init/network-config', rstrip=false) }}"
      register: clones

    - name: Show each clone's id and addresses
      ansible.builtin.debug:
        msg: "{{ item.name }} is VM {{ item.id }} at {{ item.addresses | join(', ') }}"
      loop: "{{ clones.nodes }}"
      loop_control:
        label: "{{ item.name }}"
