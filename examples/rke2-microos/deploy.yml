# Deploys cluster.hcl. When the control plane has changed, it then refreshes the balancers in place, over SSH.
# -e tfvars=FILE names your variables, -e '{"allow": {"remove": true}}' sets `update`, and -e state=absent removes all.

- name: Deploy the cluster
  hosts: localhost
  gather_facts: false
  vars:
    tfvars: example.tfvars
    state: present
    allow: {}
    known_hosts: "{{ playbook_dir }}/known_hosts"
    made: "{{ cluster.plan | rejectattr('pending') | selectattr('set', 'defined') | list }}"
    new_nodes: "{{ made | selectattr('action', 'eq', 'create') | map(attribute='node') | list }}"
    refresh: "{{ 'controlplane' in made | map(attribute='set') }}"
    stale: >-
      {{ cluster.nodes | selectattr('set', 'eq', 'loadbalancer') | selectattr('state', 'eq', 'running')
         | rejectattr('name', 'in', new_nodes) | list }}
  tasks:
    - name: Deploy the nodes, and wait until cloud-init has finished in each
      drover.infra.nodesets:
        src: cluster.hcl
        var_files: ["{{ tfvars }}"]
        variables: "{{ {'drain': false} if state == 'absent' else {} }}"
        state: "{{ state }}"
        defaults:
          update: "{{ allow }}"
      register: cluster

    - name: Reach the balancers whose configuration is out of date
      when: refresh | bool and stale | length > 0 and not ansible_check_mode
      block:
        - name: Trust the host keys that came through the hypervisor
          ansible.builtin.copy:
            dest: "{{ known_hosts }}"
            mode: "0644"
            content: |
              {% for node, key in stale | subelements('ssh_host_keys') %}
              {{ node.addresses[0] }} {{ key }}
              {% endfor %}

        - name: Add them to the inventory
          ansible.builtin.add_host:
            name: "{{ item.name }}"
            groups: stale_balancers
            ansible_host: "{{ item.addresses[0] }}"
            ansible_user: root
            ansible_ssh_extra_args: -o StrictHostKeyChecking=yes -o UserKnownHostsFile={{ known_hosts | quote }}
          loop: "{{ stale }}"
          loop_control:
            label: "{{ item.name }}"
          changed_when: false

- name: Refresh the balancers, one at a time
  hosts: stale_balancers
  gather_facts: false
  serial: 1
  vars:
    haproxy_cfg: /etc/haproxy/haproxy.cfg
  tasks:
    - name: Write the control plane's addresses
      ansible.builtin.copy:
        dest: "{{ haproxy_cfg }}"
        content: "{{ hostvars.localhost.cluster.outputs.haproxy_cfg }}"
        mode: "0600"
        validate: haproxy -c -f %s
      notify: Reload haproxy
  handlers:
    - name: Reload haproxy
      ansible.builtin.systemd:
        name: haproxy
        state: reloaded
