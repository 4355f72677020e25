# Brings a freshly installed Harvester to a working site: networks, storage, a key, an image and VMs.
# The connection comes from KUBECONFIG. `-e template=site-base` takes the image that image.pkr.hcl builds.
# `-e state=absent` removes it all but the volume, which also needs `-e delete_data=true`.

- name: Set up the site
  hosts: localhost
  gather_facts: false
  vars:
    state: present
    delete_data: false
    template: debian-13
    ssh_key: ~/.ssh/id_ed25519
  tasks:
    - name: Create what is missing, and correct what differs
      drover.infra.nodesets:
        name: site
        state: "{{ state }}"
        harvester:
          namespace: default
          cluster_networks:
            vms: {description: The traffic of VMs}
          vlan_configs:
            vms-uplink:
              cluster_network: vms
              nics: [eno2, eno3]
              bond_mode: active-backup
              mtu: 1500
              node_selector: {kubernetes.io/os: linux}
          networks:
            vlan-100:
              namespace: harvester-public
              cluster_network: vms
              vlan: 100
              route_mode: auto
              dhcp_server: 192.0.2.1
          ssh_keys:
            ops: {public_key: "{{ lookup('file', ssh_key + '.pub') }}"}
          storage_classes:
            fast: {replicas: 2, disk_selector: [ssd], migratable: true, stale_timeout: 30}
          images:
            debian:
              namespace: harvester-public
              display_name: debian-13
              url: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2
              tags: {os: debian}
          volumes:
            archive: {size: 100GiB, storage_class: fast, delete_data: "{{ delete_data }}"}
        defaults:
          template: "{{ template }}"
          cores: 2
          memory: 4GiB
          secure_boot: true
          machine: q35
          disk: 20GiB
          boot_disk: {bus: virtio}
          networks: [{bridge: harvester-public/vlan-100}]
          update: {restart: true}
          harvester:
            reserved_memory: 256MiB
            run_strategy: RerunOnFailure
            wait_for_lease: true
            ssh_keys: [ops]
          cloud_init:
            user: ops
            # Harvester learns a VM's address from the agent.
            user_data: |
              #cloud-config
              packages: [qemu-guest-agent]
              runcmd:
                - systemctl start qemu-guest-agent
        sets:
          app:
            count: 2
            tags: [app]
            disks: [{name: data, size: 50GiB, storage: fast, bus: scsi, keep: false}]
            harvester: {boot_order: [rootdisk, data]}
          files:
            nodes: {files: {notes: It serves the archive}}
            networks: [{address: 192.0.2.10/24, gateway: 192.0.2.1, dns: [192.0.2.1]}]
            harvester: {volumes: [archive]}
      register: site

    - name: Show the addresses
      ansible.builtin.debug:
        msg: "{{ site.nodes | items2dict(key_name='name', value_name='addresses') }}"
