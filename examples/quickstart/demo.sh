#!/usr/bin/env bash
# What `make demo` runs: the two files of this folder against the lab, in a throwaway HOME.
#   DISTRO  a recipe, to start from its vendor's image; it needs the internet
#   ACCEL   QEMU's accelerator, such as kvm; by default guests are emulated
#   STORAGE the lab's disk storage: lvmthin (the default), zfs, lvm, ceph or dir
#   PAUSE   if set, wait for Enter between the stages, so that you can look around
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)

bold=$(if [[ -t 1 ]]; then tput bold; fi) plain=$(if [[ -t 1 ]]; then tput sgr0; fi)
stage() { printf '\n%s[%d:%02d] %s%s\n' "$bold" $((SECONDS / 60)) $((SECONDS % 60)) "$*" "$plain"; }
run() { echo "\$ $*" && "$@" </dev/null; }
pause() { [[ -z ${PAUSE:-} ]] || { echo "Paused in $work. Press Enter to go on." && read -r; }; }
field() { sed -n "s/.*\"$1\": *\"\\([^\"]*\\)\".*/\\1/p" lab/lab.json; }

layout=${STORAGE:-lvmthin}
case $layout in
lvmthin) export PKR_VAR_storage=local-lvm ;;
zfs) export PKR_VAR_storage=local-zfs ;;
lvm) export PKR_VAR_storage=san ;;
ceph) export PKR_VAR_storage=ceph ;;
dir) export PKR_VAR_storage=local ;;
*) echo "STORAGE must be lvmthin, zfs, lvm, ceph or dir." >&2 && exit 1 ;;
esac

lab_flags=(--accel "${ACCEL:-tcg}" --storage "$layout")
if [[ -n ${DISTRO:-} ]]; then
	lab_flags+=(--internet)
	export PKR_VAR_distro=$DISTRO PACKER_CACHE_DIR=${XDG_CACHE_HOME:-$HOME/.cache}/packer
else
	stage "Making a small Debian cloud image, unless it is cached"
	images=$("$here/../../internal/lab/images.sh")
	export PKR_VAR_distro=debian PKR_VAR_image=$images/debian.qcow2
fi

work=$(mktemp -d) lab=
clean_up() {
	[[ -z $lab ]] || { kill "$lab" && wait "$lab"; } || true
	rm -rf "$work"
}
trap clean_up EXIT
cd "$work"
cp "$here/template.pkr.hcl" "$here/deploy.yml" .

stage "Installing Drover into an empty HOME"
# Nothing of your own set-up may aim the demo elsewhere, or be written to.
unset "${!PROXMOX_@}" "${!ANSIBLE_@}" XDG_CONFIG_HOME PACKER_PLUGIN_PATH PACKER_CONFIG_DIR PREFIX COLLECTIONS MAKEFLAGS SSH_AUTH_SOCK
export HOME=$work
export PATH=$HOME/.local/bin:$PATH
make -s -C "$here/../.." --old-file=bin/drover install
ssh-keygen -q -t ed25519 -N '' -C demo -f key

stage "Starting the lab: a stand-in for Proxmox whose VMs are real QEMU guests"
drover lab --dir "$work/lab" --guests qemu "${lab_flags[@]}" </dev/null &
lab=$! tries=0
until [[ -s lab/lab.json ]]; do
	kill -0 "$lab"
	((++tries < 600)) || { echo "The lab did not listen within a minute." >&2 && exit 1; }
	sleep 0.1
done
PROXMOX_URL=$(field url) PROXMOX_TOKEN=$(field token) PROXMOX_CA_FILE=$(field ca_file) socks=$(field socks5)
export PROXMOX_URL PROXMOX_TOKEN PROXMOX_CA_FILE PKR_VAR_socks_host=${socks%:*} PKR_VAR_socks_port=${socks##*:}
cat >ssh_config <<END
ProxyCommand nc -X 5 -x $socks %h %p
IdentityFile $work/key
UserKnownHostsFile $work/known_hosts
StrictHostKeyChecking yes
User ops
END
export ANSIBLE_SSH_ARGS="-F $work/ssh_config" ANSIBLE_TIMEOUT=120 ANSIBLE_LOCALHOST_WARNING=false ANSIBLE_INVENTORY_UNPARSED_WARNING=false
play=(ansible-playbook deploy.yml -e "ssh_key=$work/key")

stage "Building the template. An emulated guest takes about a minute to boot"
run packer build template.pkr.hcl
pause

stage "Deploying two nodes, and configuring them over SSH"
run "${play[@]}"

stage "Logging in to each, with host key checking on"
awk '!/^#/ { print $1 }' known_hosts | sort -u | while read -r address; do
	# shellcheck disable=SC2016 # expanded in the guest
	run ssh -F ssh_config "$address" 'echo "$(hostname) at $(echo "$SSH_CONNECTION" | cut -d" " -f3)"; cat /etc/motd greeting'
done
pause

stage "Running the same playbook again"
before=$(wc -l <lab/requests.jsonl)
run "${play[@]}"
tail -n "+$((before + 1))" lab/requests.jsonl |
	awk '!/"method": *"GET"/ { writes++ } END { printf "That run sent %d requests, of which %d were writes.\n", NR, writes }'
pause

stage "Removing the nodes"
run "${play[@]}" -e state=absent
pause

stage "Done. The same two files run against a real cluster: see docs/guides/first-cluster.md"
if [[ -x ${DROVER_TOOLS:-none}/bin/packer ]]; then
	echo "To use the tools that were installed for it: export PATH=$DROVER_TOOLS/bin:\$PATH"
fi
