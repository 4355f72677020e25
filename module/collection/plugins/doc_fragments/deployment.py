# Generated from the Go types by `make generate`. Do not edit.


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  harvester:
    description:
      - How to reach Harvester, and the objects of its site.
    type: dict
    suboptions:
      cluster_networks:
        description:
          - Cluster networks, by name. C(mgmt) is built in.
          - The options below are those of each value.
        type: dict
        suboptions:
          description:
            description:
              - Its description. At most 4000 bytes.
            type: str
          tags:
            description:
              - Tags that it must carry, with their values. Tags added by hand stay.
            type: dict
      context:
        description:
          - The kubeconfig's context. By default, its current one.
        type: str
      images:
        description:
          - Images for Harvester to download, by name. A node starts from one with C(template).
          - 'Each value also takes these options of C(harvester.networks): namespace, description, tags.'
          - The options below are those of each value.
        type: dict
        suboptions:
          checksum:
            description:
              - Its SHA-512 checksum.
            type: str
          display_name:
            description:
              - The name that Harvester shows. By default, the image's own.
            type: str
          storage_class:
            description:
              - The storage class of the image, and of the disks made from it. By default, the cluster's.
            type: str
          url:
            description:
              - The address of a qcow2 or raw file. At most 4000 bytes.
            type: str
            required: true
      kubeconfig:
        description:
          - The cluster's kubeconfig file. By default, the one in KUBECONFIG, or C(~/.kube/config).
        type: str
      kubeconfig_data:
        description:
          - The same, as text.
        type: str
      namespace:
        description:
          - The namespace of nodes and objects that name none. By default the context's, or C(default).
        type: str
      networks:
        description:
          - VM networks, by name. A node joins one with C(bridge).
          - The options below are those of each value.
        type: dict
        suboptions:
          cluster_network:
            description:
              - The cluster network.
            type: str
            default: mgmt
          description:
            description:
              - Its description. At most 4000 bytes.
            type: str
          dhcp_server:
            description:
              - The DHCP server to ask.
            type: str
          gateway:
            description:
              - The gateway of a manual route.
            type: str
          namespace:
            description:
              - Its namespace. By default, the connection's.
            type: str
          route_mode:
            description:
              - 'How Harvester learns the network''s route: by DHCP, or from C(subnet) and C(gateway), which imply C(manual).'
            type: str
            choices: [auto, manual]
            default: auto
          subnet:
            description:
              - The subnet of a manual route.
            type: str
          tags:
            description:
              - Tags that it must carry, with their values. Tags added by hand stay.
            type: dict
          vlan:
            description:
              - The VLAN id; 0 is untagged. From 0 to 4094.
            type: int
            required: true
      ssh_keys:
        description:
          - SSH keys, by name.
          - 'Each value also takes these options of C(harvester.networks): namespace, description, tags.'
          - The options below are those of each value.
        type: dict
        suboptions:
          public_key:
            description:
              - The public key.
            type: str
            required: true
      storage_classes:
        description:
          - Longhorn storage classes, by name.
          - 'Each value also takes these options of C(harvester.cluster_networks): description, tags.'
          - The options below are those of each value.
        type: dict
        suboptions:
          disk_selector:
            description:
              - Tags that the disks of the copies must have.
            type: list
            elements: str
          migratable:
            description:
              - Let VMs with these volumes migrate live.
            type: bool
            default: true
          node_selector:
            description:
              - Tags that their hosts must have.
            type: list
            elements: str
          replicas:
            description:
              - How many copies of each volume to keep. From 1 to 20.
            type: int
            default: 3
          stale_timeout:
            description:
              - The minutes after which a failed copy is given up. At least 1.
            type: int
            default: 30
      vlan_configs:
        description:
          - The uplinks of cluster networks, by name.
          - 'Each value also takes these options of C(harvester.cluster_networks): description, tags.'
          - The options below are those of each value.
        type: dict
        suboptions:
          bond_miimon:
            description:
              - How often the bond checks its links, in milliseconds. At least 0.
            type: int
          bond_mode:
            description:
              - How those are bonded.
            type: str
            choices: [active-backup, balance-rr, balance-xor, broadcast, 802.3ad, balance-tlb, balance-alb]
            default: active-backup
          cluster_network:
            description:
              - The cluster network.
            type: str
            required: true
          mtu:
            description:
              - The uplink's MTU. From 576 to 9000.
            type: int
            default: 1500
          nics:
            description:
              - The hosts' NICs that make the uplink.
            type: list
            elements: str
            required: true
          node_selector:
            description:
              - Labels that pick the hosts. By default, all hosts.
            type: dict
      volumes:
        description:
          - Volumes that belong to no node, by name.
          - 'Each value also takes these options of C(harvester.networks): namespace, description, tags.'
          - The options below are those of each value.
        type: dict
        suboptions:
          delete_data:
            description:
              - 'Let C(state: absent) delete the volume and all that is on it.'
            type: bool
            default: false
          image:
            description:
              - An image to fill it from, in place of C(storage_class).
            type: str
          size:
            description:
              - Its size. A bare number is GiB. It can grow and never shrinks.
            type: str
            required: true
          storage_class:
            description:
              - Its storage class. By default, the cluster's.
            type: str
  lxd:
    description:
      - How to reach LXD or Incus, in place of Proxmox.
    type: dict
    suboptions:
      ca_cert:
        description:
          - The same, as text.
        type: str
      ca_file:
        description:
          - A PEM file with the server's own certificate, or the authority that signed it.
        type: str
      client_cert:
        description:
          - The same, as text.
        type: str
      client_cert_file:
        description:
          - A PEM file with a client certificate that the server trusts. By default, that of C(lxc).
        type: str
      client_key:
        description:
          - The same, as text.
        type: str
      client_key_file:
        description:
          - A PEM file with that certificate's key.
        type: str
      config_dir:
        description:
          - The folder of your C(lxc) or C(incus) configuration. By default, where those commands keep it.
        type: str
      fingerprint:
        description:
          - The SHA-256 fingerprint of the server's certificate, as C(lxc info) shows it.
        type: str
      insecure:
        description:
          - Do not verify the server's certificate.
        type: bool
        default: false
      project:
        description:
          - The project. By default the remote's, or C(default).
        type: str
      remote:
        description:
          - A remote of your C(lxc) configuration. Its address, certificates and project are used.
        type: str
      socket:
        description:
          - The path of the server's unix socket.
        type: str
      url:
        description:
          - The server's address, such as C(https://lxd.example.com:8443).
        type: str
  name:
    description:
      - The deployment's name. Drover writes it into the mark of each VM, and manages only the VMs that carry it. It is required without C(src).
    type: str
  proxmox:
    description:
      - How to reach Proxmox.
    type: dict
    suboptions:
      ca_cert:
        description:
          - The same, as text.
        type: str
      ca_file:
        description:
          - A PEM file with the authority that signed the cluster's certificates.
        type: str
      fingerprint:
        description:
          - The SHA-256 fingerprint of the server's certificate.
        type: str
      insecure:
        description:
          - Do not verify the server's certificate.
        type: bool
        default: false
      password:
        description:
          - That user's password.
        type: str
      ssh:
        description:
          - 'How to reach the hosts over SSH. Only C(seed: snippets) needs it.'
        type: dict
        suboptions:
          addresses:
            description:
              - The address of each host, by name. By default, the one that the cluster reports.
            type: dict
          agent:
            description:
              - Offer the SSH agent's keys.
            type: bool
            default: true
          host_keys:
            description:
              - Public keys to accept from the hosts, in place of C(known_hosts).
            type: list
            elements: str
          known_hosts:
            description:
              - The file that the hosts' keys are verified against.
            type: str
            default: ~/.ssh/known_hosts
          port:
            description:
              - The SSH port. From 1 to 65535.
            type: int
            default: 22
          private_key:
            description:
              - A private key, as text.
            type: str
          private_key_file:
            description:
              - A private key file. By default the SSH agent's keys are used.
            type: str
          user:
            description:
              - The user. It must be able to write the storage's C(snippets) folder.
            type: str
            default: root
      token:
        description:
          - An API token, as C(USER@REALM!ID=SECRET).
        type: str
      url:
        description:
          - The API's address, with or without C(/api2/json). A list is tried in turn.
        type: list
        elements: str
      user:
        description:
          - A user, as C(USER@REALM), to log in by password.
        type: str
  src:
    description:
      - A YAML, JSON or HCL file as the command line takes it, or a folder of HCL files, in place of C(name) and C(sets). Options beside it override its own, field by field.
    type: str
  var_files:
    description:
      - 'Variable files: C(.tfvars), C(.pkrvars.hcl) or JSON.'
    type: list
    elements: str
  variables:
    description:
      - Values for its HCL variables. They override those of C(var_files).
    type: dict
  vsphere:
    description:
      - How to reach vSphere, in place of Proxmox.
    type: dict
    suboptions:
      ca_cert:
        description:
          - The same, as text.
        type: str
      ca_file:
        description:
          - A PEM file with the authority that signed vCenter's certificate.
        type: str
      cluster:
        description:
          - The cluster, or a host that is in none. By default the only one, or the template's.
        type: str
      datacenter:
        description:
          - The datacenter. By default the only one, or the template's.
        type: str
      datastore:
        description:
          - The datastore of nodes that give no C(storage). By default, the template's.
        type: str
      fingerprint:
        description:
          - The SHA-256 or SHA-1 fingerprint of vCenter's certificate.
        type: str
      folder:
        description:
          - The VM folder. By default, the datacenter's own.
        type: str
      insecure:
        description:
          - Do not verify the server's certificate.
        type: bool
        default: false
      password:
        description:
          - That user's password.
        type: str
      resource_pool:
        description:
          - The resource pool. By default, the cluster's own.
        type: str
      url:
        description:
          - 'vCenter''s address: a host name, or a URL with or without C(/sdk).'
        type: str
      user:
        description:
          - The user, such as C(drover@vsphere.local).
        type: str
"""
