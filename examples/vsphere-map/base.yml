# What every VM gets. A VM's own user-data is combined with it.
base:
  timezone: UTC
  packages: [htop]
  files:
    - path: /etc/motd
      template: "This is ${hostname}, of the deployment ${deployment}.\n"
