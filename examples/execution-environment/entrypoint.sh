#!/bin/sh
# Lets the image run as any user id. Ansible, Packer and ssh need a user with a name and a home they can write.
set -eu

if ! id -un >/dev/null 2>&1 || [ ! -w "${HOME:-}" ]; then
	HOME=$(mktemp -d)
	echo "runner:x:$(id -u):$(id -g)::$HOME:/bin/sh" >"$HOME/.passwd"
	export HOME USER=runner LD_PRELOAD=libnss_wrapper.so NSS_WRAPPER_PASSWD="$HOME/.passwd" NSS_WRAPPER_GROUP=/etc/group
fi
exec dumb-init -- "$@"
