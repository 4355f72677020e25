# Builds the template "quickstart". The connection comes from PROXMOX_URL, PROXMOX_TOKEN and PROXMOX_CA_FILE.

source "drover-proxmox" "quickstart" {
  name    = "quickstart"
  distro  = var.distro
  storage = var.storage

  # Only the lab needs these.
  image          = var.image
  ssh_proxy_host = var.socks_host
  ssh_proxy_port = var.socks_port
}

build {
  sources = ["source.drover-proxmox.quickstart"]

  provisioner "shell" {
    inline = ["echo 'Baked by Packer and Drover' | ${build.Sudo} tee /etc/motd"]
  }
}

variable "distro" { default = "alpine" }
variable "storage" { default = "local-lvm" }
variable "image" { default = "" }
variable "socks_host" { default = "" }
variable "socks_port" { default = 0 }
