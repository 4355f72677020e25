# Deploys the VMs of vms.yml. Each gets base.yml, metadata.tftpl and its own nodes/NAME/user-data.
# The connection comes from VSPHERE_SERVER, VSPHERE_USER, VSPHERE_PASSWORD and GOVC_TLS_CA_CERTS.
# Remove the VMs with `-e state=absent`.

- name: Deploy the VMs
  hosts: localhost
  gather_facts: false
  vars_files: [base.yml, vms.yml]
  vars:
    state: present
  tasks:
    - name: Give each VM its own user-data
      ansible.builtin.set_fact:
        vms: "{{ vms | combine({item: {'cloud_init': {'user_data': lookup('file', 'nodes/' ~ item ~ '/user-data')}}}, recursive=true) }}"
      loop: "{{ vms | list }}"
      no_log: true

    - name: Deploy them, and wait until each reports its address
      drover.infra.nodesets:
        name: vsphere-map
        state: "{{ state }}"
        vsphere: {}
        defaults:
          cloud_init: "{{ base | combine({'meta_data_template': lookup('file', 'metadata.tftpl')}) }}"
        sets:
          vms:
            nodes: "{{ vms }}"
      register: deployment

    - name: Show where they are
      ansible.builtin.debug:
        msg: "{{ dict(deployment.nodes | map(attribute='name') | zip(deployment.nodes | map(attribute='addresses'))) }}"
