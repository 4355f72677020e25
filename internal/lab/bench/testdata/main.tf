terraform {
  required_providers {
    proxmox = { source = "bpg/proxmox" }
  }
}

variable "host" {}
variable "template" {}
variable "first_id" {}
variable "nodes" {}
variable "storage" {}

resource "proxmox_virtual_environment_vm" "bench" {
  count     = var.nodes
  name      = "bench-${count.index}"
  node_name = var.host
  vm_id     = var.first_id + count.index
  started   = false

  clone {
    vm_id = var.template
    full  = false
  }
  cpu {
    cores = 2
  }
  memory {
    dedicated = 64
  }
  disk {
    datastore_id = var.storage
    interface    = "scsi0"
    size         = 8
  }
  initialization {
    datastore_id = var.storage
    user_account {
      username = "ops"
    }
    ip_config {
      ipv4 {
        address = "192.0.2.${10 + count.index}/24"
        gateway = "192.0.2.1"
      }
    }
  }
}
