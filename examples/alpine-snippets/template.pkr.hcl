# Builds 10GB-Alpine-Cloud. Skip it if you have made that template by hand.
# The connection comes from PROXMOX_URL, PROXMOX_TOKEN and PROXMOX_CA_FILE.

source "drover-proxmox" "alpine" {
  name     = "10GB-Alpine-Cloud"
  distro   = "alpine"
  hosts    = [var.host]
  storage  = var.storage
  disk     = "10GiB"
  disk_bus = "virtio"

  image        = var.image
  communicator = var.import_only ? "none" : "ssh"
}

build {
  sources = ["source.drover-proxmox.alpine"]
}

variable "host" { default = "pve1" }
variable "storage" { default = "local-zfs" }

variable "image" {
  description = "An image file, in place of Alpine's newest."
  default     = ""
}

variable "import_only" {
  description = "Import the image as it is, without booting it."
  default     = false
}
