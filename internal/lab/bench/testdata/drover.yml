- name: Make the VMs with Drover
  hosts: localhost
  gather_facts: false
  vars:
    deployment: "{{ lookup('file', 'deployment.yml') | from_yaml }}"
  tasks:
    - name: Deploy
      drover.infra.nodesets:
        name: "{{ deployment.name }}"
        state: "{{ deployment.state }}"
        sets: "{{ deployment.sets }}"
