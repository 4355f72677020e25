# Imports a Talos image as the template "talos". Talos has no SSH, so the image is taken as it is.
# The connection comes from PROXMOX_URL, PROXMOX_TOKEN and PROXMOX_CA_FILE.

source "drover-proxmox" "talos" {
  name         = "talos"
  image        = var.image
  storage      = var.storage
  communicator = "none"
}

build {
  sources = ["source.drover-proxmox.talos"]
}

variable "image" {
  description = "The path of a nocloud qcow2 image from Talos's Image Factory."
  type        = string
}

variable "storage" { default = "local-lvm" }
