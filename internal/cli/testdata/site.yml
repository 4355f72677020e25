name: shop
defaults:
  template: base
  networks:
    - {bridge: vmbr0, subnet: 192.0.2.0/24, gateway: 192.0.2.1}
sets:
  db:
    nodes: {db-a: {}}
    disks:
      - {name: data, size: 20}
    cloud_init:
      user_data: |
        #!/bin/sh
        echo "${HOME}"
  web:
    count: 3
    cores: 2
    memory: 2GiB
    depends_on: [db]
    networks:
      - offset: 10
    cloud_init:
      vars: {greeting: Grüße}
      user_data_template: |
        #cloud-config
        write_files:
          - path: /etc/motd
            permissions: "0644"
            content: |
              ${greeting} from ${hostname} at ${ip}; the database is ${peers.db[0].address}
