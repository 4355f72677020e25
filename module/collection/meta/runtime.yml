requires_ansible: ">=2.14.0"
action_groups:
  drover:
    - nodesets
    - nodesets_info
