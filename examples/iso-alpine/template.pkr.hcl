# Installs Alpine from its ISO, as the template "alpine-iso". The connection comes from PROXMOX_URL,
# PROXMOX_TOKEN and PROXMOX_CA_FILE.

variable "version" { default = "3.24.2" }
variable "storage" { default = "" }

locals {
  release = regex("^\\d+\\.\\d+", var.version)
  iso     = "https://dl-cdn.alpinelinux.org/alpine/v${local.release}/releases/x86_64/alpine-virt-${var.version}-x86_64.iso"
}

source "drover-proxmox" "alpine" {
  name    = "alpine-iso"
  distro  = "alpine"
  release = local.release
  storage = var.storage
  disk    = "2GiB"

  iso                   = local.iso
  iso_checksum          = "file:${local.iso}.sha256"
  signature_file        = "${local.iso}.asc"
  signature_key         = "https://alpinelinux.org/keys/ncopa.asc"
  signature_fingerprint = "0482D84022F52DF1C4E7CD43293ACD0907D9495A"

  # The answers travel on a second CD, so the guest need not reach this machine.
  cd_files = ["${path.root}/answers/*"]
  cd_label = "answers"

  boot_wait = "45s"
  boot_command = [
    "root<enter><wait3>",
    "mount -t iso9660 \"$(findfs LABEL=answers)\" /mnt && cp -r /mnt /tmp/answers && umount /mnt && sh /tmp/answers/install.sh<enter>",
  ]
  step_timeout = "20m"
}

build {
  sources = ["source.drover-proxmox.alpine"]
}
