sets:
  db:
    count: 1
    distro: alpine
    fqdn: "{node}.example.com"
    tags: [db]
    disks: [{name: data, size: 1, keep: true}]
    networks: [{mac: "02:00:5e:10:00:01", subnet6: "2001:db8::/64", dns: [192.0.2.1], search: [example.com]}]
    reboot_window: {hours: [17]}
    cloud_init:
      user: ops
      password: plain text
      users: [{name: backup, groups: [adm], sudo: true}]
      packages: [curl]
      files: [{path: /etc/window, template: "${hostname} ${greeting}", permissions: "0600"}]
      commands: [echo one]
      timezone: Europe/Berlin
      hosts_file: true
      vars: {greeting: hello}
      user_data: "#cloud-config\nruncmd: [echo two]\n"
