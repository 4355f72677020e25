#!/bin/sh
# Prepares what the LXD tests need, once, and prints the folder that holds it:
#
#   bin/lxd     Debian's daemon. Its package is only unpacked, as installing it would start it.
#   debian.tar  a small Debian 13 container image, cut from the root tree of the lab's guests
#   seeded.tar  the same, with templates from which the server writes a NoCloud seed
#   tiny.tar    an image of BusyBox alone, which starts at once
#   serve/      the lab's apt repository
set -eu

put() { cat >"$root$1"; }

pack() {
	printf 'architecture: x86_64\ncreation_date: 1767225600\nproperties: {os: %s}\n' "$1" >"$work/image/metadata.yaml"
	tar -cf "$work/$1.tar" -C "$work/image" --numeric-owner metadata.yaml rootfs
	rm -rf "$work/image"
}

# Public images get their seed in one of two ways: from /dev/lxd, as debian.tar does, or like this.
seeded() {
	mkdir -p "$work/image/templates"
	tar -xf "$work/debian.tar" -C "$work/image" metadata.yaml
	echo 'templates:' >>"$work/image/metadata.yaml"
	for key in user.meta-data cloud-init.user-data cloud-init.vendor-data cloud-init.network-config; do
		echo "{{ config_get(\"$key\", \"\") }}" >"$work/image/templates/$key"
		echo "  /var/lib/cloud/seed/nocloud-net/${key#*.}: {when: [create, copy], template: $key}" >>"$work/image/metadata.yaml"
	done
	cp "$work/debian.tar" "$work/seeded.tar"
	tar --delete -f "$work/seeded.tar" metadata.yaml
	tar -rf "$work/seeded.tar" -C "$work/image" metadata.yaml templates
	rm -rf "$work/image"
}

debian() {
	root=$work/image/rootfs
	mkdir -p "$root"
	# A dir pool unpacks the image for each container, so all that a container never reads stays out.
	tar -xf "$guests/root.tar" -C "$root" --numeric-owner --anchored --exclude='./dev/*' --exclude='./boot/*' \
		--exclude=./usr/lib/modules --exclude=./usr/lib/grub --exclude='./usr/bin/grub-*' --exclude=./var/cache/alpine \
		--exclude='./usr/lib/udev/hwdb.*' --exclude=./usr/share/i18n --exclude=./usr/share/grub \
		--exclude='./usr/lib/*/gconv' --exclude='./usr/share/zoneinfo/[A-DF-TV-Z]*' \
		--exclude='./usr/lib/python3/dist-packages/jsonschema' --exclude='./usr/lib/python3/dist-packages/babel/locale-data' \
		--exclude='./etc/ssh/ssh_host_*' --exclude='./etc/cloud/cloud.cfg.d/0[01]_*debian*' --exclude=./var/lib/dbus/machine-id
	for file in machine-id resolv.conf apt/sources.list; do
		rm -f "$root/etc/$file"
		put "/etc/$file" </dev/null
	done
	echo localhost | put /etc/hostname
	printf '127.0.0.1 localhost\n::1 localhost\n' | put /etc/hosts
	put /etc/cloud/cloud.cfg <<-END
		datasource_list: [NoCloud, LXD, None]
		users: [default]
		disable_root: true
		ssh_genkeytypes: [ed25519]
		ssh_quiet_keygen: true
		apt: {preserve_sources_list: true}
		cloud_init_modules: [bootcmd, write_files, set_hostname, update_hostname, update_etc_hosts, users_groups, ssh, set_passwords]
		cloud_config_modules: [runcmd]
		cloud_final_modules: [package_update_upgrade_install, write_files_deferred, scripts_vendor, scripts_user]
		system_info:
		  distro: debian
		  ssh_svcname: ssh
		  network: {renderers: [networkd], activators: [networkd]}
		  default_user: {name: debian, lock_passwd: true, shell: /bin/bash, sudo: ["ALL=(ALL) NOPASSWD:ALL"]}
	END
	chroot "$root" systemctl --quiet enable systemd-networkd 2>/dev/null # it warns that /proc is not mounted
	for unit in apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service \
		systemd-journal-catalog-update.service systemd-hwdb-update.service \
		systemd-firstboot.service ldconfig.service modprobe@.service \
		console-getty.service getty-static.service sshd-keygen.service; do
		ln -sf /dev/null "$root/etc/systemd/system/$unit"
	done
	pack debian
}

tiny() {
	root=$work/image/rootfs
	mkdir -p "$root/bin" "$root/sbin" "$root/dev" "$root/proc" "$root/sys" "$root/mnt"
	busybox=$(command -v busybox)
	cp "$busybox" "$root/bin"
	ldd "$busybox" | grep -o '/[^ ]*' | xargs cp --parents -t "$root"
	for tool in sh sleep cat; do ln -s busybox "$root/bin/$tool"; done
	printf '#!/bin/sh\ntrap exit PWR\nwhile :; do sleep 100 & wait; done\n' | put /sbin/init
	chmod 755 "$root/sbin/init"
	pack tiny
}

daemon() {
	(cd "$work" && apt-get -qq -o APT::Sandbox::User=root download lxd)
	dpkg-deb --fsys-tarfile "$work"/lxd_*.deb | tar -x -C "$work" --strip-components=2 ./usr/bin/lxd
	rm "$work"/lxd_*.deb
}

guests=$(sh "$(dirname "$0")/../../../lab/images.sh")
out=${guests%/*}/lxd-$({ cat "$0" && echo "$guests"; } | sha256sum | cut -c1-12)
exec 9>"$out.lock"
flock 9
if [ ! -d "$out" ]; then
	echo "LXD tests: unpacking the daemon and making container images (once)" >&2
	work=$out.partial
	rm -rf "$work"
	mkdir "$work"
	daemon >&2
	debian >&2
	seeded >&2
	tiny >&2
	cp -R "$guests/serve" "$work/serve"
	mv "$work" "$out"
fi
echo "$out"
