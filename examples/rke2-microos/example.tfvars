# Only what differs from the defaults in cluster.hcl. The connection comes from the PROXMOX_* variables.

available_nodes = { pve1 = "pve1", pve2 = "pve2", pve3 = "pve3" }

vms = {
  worker = {
    nodes = {
      worker0 = "worker0.rke2.internal"
      worker1 = "worker1.rke2.internal"
    }
  }
}

controlplane_vm_config = { disk_datastore = "local-lvm", mem_dedicated = 4096 }
worker_vm_config       = { disk_datastore = "local-lvm", cpu_cores = 4 }
loadbalancer_vm_config = { disk_datastore = "local-lvm" }

cloud_init_controlplane_network_config = {
  network_configs = [{ type = "static", base_ip = "192.0.2.0", gateway = "192.0.2.1" }]
}
cloud_init_worker_network_config = {
  network_configs = [{ type = "static", base_ip = "192.0.2.0", gateway = "192.0.2.1" }]
}
cloud_init_loadbalancer_network_config = {
  network_configs = [{ type = "static", base_ip = "192.0.2.0", gateway = "192.0.2.1" }]
}

cloud_init_config = {
  template = { dns_servers = ["192.0.2.53"] }
}
