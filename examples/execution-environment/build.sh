#!/bin/sh
# Builds the execution environment IMAGE with podman. It pulls nothing: unless BASE names an image,
# the base is made once from Debian's packages.
set -eu
image=$1 base=${2:-}
here=$(cd "$(dirname "$0")" && pwd)
context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT

if [ -z "$base" ]; then
	packages=ansible-core,python3-ansible-runner,dumb-init,libnss-wrapper,openssh-client,ca-certificates
	base=localhost/drover-ee-base:$(echo "$packages" | cksum | cut -d' ' -f1)
	if ! podman image exists "$base"; then
		echo "Making the base image from Debian's packages (once; a minute or two)"
		mmdebstrap --quiet --variant=essential --include="$packages" \
			--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
			bookworm "$context/base.tar"
		podman import --quiet "$context/base.tar" "$base"
		rm "$context/base.tar"
	fi
fi

root=$context/root
umask 022
make -s -C "$here/../.." install PREFIX="$root/usr/local" \
	PACKER_PLUGIN_PATH="$root/usr/share/packer/plugins" COLLECTIONS="$root/usr/share/ansible/collections" >/dev/null
install "$(command -v packer)" "$root/usr/local/bin/packer"
install "$here/entrypoint.sh" "$root/usr/local/bin/entrypoint"
mkdir "$root/runner"
podman build --layers=false --build-arg BASE="$base" --tag "$image" --file "$here/Containerfile" "$context"
