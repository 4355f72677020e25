# Workers that each have a GPU, behind Proxmox's firewall. Override any variable with -e.
# The connection comes from PROXMOX_URL, PROXMOX_TOKEN and PROXMOX_CA_FILE.

- name: Deploy the GPU workers
  hosts: localhost
  gather_facts: false
  vars:
    state: present
    template: shop-debian
    workers: 4
    mapping: gpu
    subnet: 192.0.2.0/24
    gateway: 192.0.2.1
    ssh_key: ~/.ssh/id_ed25519.pub
  tasks:
    - name: Deploy the nodes on the hosts that have a free card
      drover.infra.nodesets:
        name: render
        state: "{{ state }}"
        sets:
          gpu:
            count: "{{ workers }}"
            template: "{{ template }}"
            machine: q35
            cpu_type: host
            cores: 4
            memory: 8GiB
            networks:
              - {bridge: vmbr0, subnet: "{{ subnet }}", offset: 40, gateway: "{{ gateway }}", dns: ["{{ gateway }}"]}
            cloud_init:
              user: ops
              ssh_keys: ["{{ lookup('file', ssh_key) }}"]
            proxmox:
              pci: [{mapping: "{{ mapping }}", pcie: true}]
              firewall:
                policy_in: drop
                rules:
                  - {proto: tcp, dport: [22, 443], source: "{{ subnet }}"}
                ip_filter: true
      register: deployment

    - name: Show where each node runs
      ansible.builtin.debug:
        msg: "{{ item.name }} is on {{ item.host }}"
      loop: "{{ deployment.nodes }}"
      loop_control:
        label: "{{ item.name }}"
