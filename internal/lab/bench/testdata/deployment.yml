# Drover's form of the work. It uses Proxmox's own cloud-init fields and starts nothing, as its peers do.
name: bench
state: stopped
sets:
  bench:
    count: "{{ nodes }}"
    template: "{{ template }}"
    hosts: ["{{ host }}"]
    cores: 2
    memory: 64
    disk: 8
    networks: [{bridge: vmbr0, subnet: 192.0.2.0/24, offset: 10, gateway: 192.0.2.1}]
    cloud_init: {user: ops}
    proxmox: {vmid_start: "{{ first_id }}", seed: native}
