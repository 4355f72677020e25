# Generated from the Go types by `make generate`. Do not edit.


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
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
      - The deployment's name. It owns the VMs that carry it in their mark.
    type: str
    required: true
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
