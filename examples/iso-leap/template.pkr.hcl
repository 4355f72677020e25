# Installs openSUSE Leap 16.0 with Agama, as the template "leap-iso". The connection comes from PROXMOX_URL,
# PROXMOX_TOKEN and PROXMOX_CA_FILE.

variable "iso" { default = "https://download.opensuse.org/distribution/leap/16.0/offline/Leap-16.0-online-installer-x86_64.install.iso" }
variable "storage" { default = "" }

source "drover-proxmox" "leap" {
  name    = "leap-iso"
  distro  = "leap"
  release = "16.0"
  storage = var.storage
  disk    = "10GiB"
  cores   = 2
  memory  = "3GiB" # for the installer; nodes inherit it unless they set their own

  iso          = var.iso
  iso_checksum = "file:${var.iso}.sha512"

  # Agama finds autoinst.json by itself on a volume with this label, so the guest need not reach this machine.
  cd_files = ["${path.root}/autoinst.json"]
  cd_label = "OEMDRV"

  # The first entry of the ISO's menu boots the hard disk, and the second is the installer.
  boot_wait    = "8s"
  boot_command = ["<down><enter>"]
}

build {
  sources = ["source.drover-proxmox.leap"]
}
