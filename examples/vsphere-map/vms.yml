# The VMs, by host name. Each takes any option of a node.
vms:
  web:
    template: baseline
    vsphere: {datacenter: east, cluster: east-apps, clone: linked}
    storage: ssd
    networks: [{bridge: east-dmz, address: 192.0.2.10/24, gateway: 192.0.2.1, dns: [192.0.2.53]}]
    cloud_init: {user: www, password: "{{ lookup('env', 'WEB_PASSWORD') }}"}
  db:
    template: baseline
    vsphere: {datacenter: east, cluster: east-data}
    storage: bulk
    cores: 4
    memory: 8GiB
    disk: 40GiB
    disks: [{name: data, size: 100GiB}]
    networks: [{bridge: VM Network, address: 198.51.100.20/24, gateway: 198.51.100.1, dns: [192.0.2.53, 198.51.100.53]}]
    cloud_init: {user: dba, password: "{{ lookup('env', 'DB_PASSWORD') }}"}
  legacy:
    template: baseline
    vsphere: {datacenter: west, cluster: west-apps, seed: vapp}
    storage: ssd
    networks: [{bridge: VM Network, address: 203.0.113.30/24, gateway: 203.0.113.1, dns: [203.0.113.53]}]
    cloud_init: {user: ops, password: "{{ lookup('env', 'LEGACY_PASSWORD') }}"}
