#!/bin/sh
# Builds a small installer ISO from the Debian packages of images.sh, once, and prints its path.
#
# The installer asks for two lines at the keyboard: any text, and the label of a CD. On that CD,
# Site/answers.v1.conf names the DISK and a GREETING. The installer writes the lab's Debian system
# to that disk, saves the text and the greeting in its /etc, and reboots.
set -eu
PATH=$PATH:/usr/sbin:/sbin

images=$("$(dirname "$0")/images.sh")
iso=$images/installer-$(sha256sum "$0" | cut -c1-12).iso
exec 9>"$iso.lock"
flock 9
if [ -f "$iso" ]; then
	echo "$iso"
	exit
fi

work=$(mktemp -d "$images/installer.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir packages initrd cd

unpack() {
	tar -xf "$images/root.tar" -C packages --no-same-owner --wildcards "$@"
}

# The initrd is BusyBox, its C library, and the drivers for a CD and a SCSI disk.
make_initrd() {
	unpack './var/cache/alpine/busybox*' './usr/lib/modules' './usr/lib/x86_64-linux-gnu/ld-linux*' \
		'./usr/lib/x86_64-linux-gnu/libc.so.*' './usr/lib/x86_64-linux-gnu/libresolv.so.*'
	dpkg-deb -x packages/var/cache/alpine/busybox*.deb packages
	mkdir initrd/bin initrd/lib initrd/lib64 initrd/dev initrd/proc initrd/cd initrd/answers initrd/target
	cp packages/usr/bin/busybox initrd/bin/
	cp packages/usr/lib/x86_64-linux-gnu/lib* initrd/lib/
	cp packages/usr/lib/x86_64-linux-gnu/ld-linux* initrd/lib64/
	modules=lib/modules/$(ls packages/usr/lib/modules)
	mkdir -p "initrd/$modules"
	grep -E '^[^:]*/(ata_piix|sr_mod|isofs|virtio_scsi|sd_mod)\.ko' "packages/usr/$modules/modules.dep" | tr -d : | tr ' ' '\n' |
		while read -r module; do
			name=${module##*/}
			xz -dc "packages/usr/$modules/$module" >"initrd/$modules/${name%.xz}"
		done
	cat >initrd/init <<-'END'
		#!/bin/busybox sh
		set -eu
		/bin/busybox --install -s /bin
		mount -t proc proc /proc
		mount -t devtmpfs dev /dev
		exec >/dev/console 2>&1 </dev/tty1
		depmod
		modprobe -a ata_piix sr_mod isofs virtio_scsi sd_mod
		echo "installer: waiting for the keyboard"
		IFS= read -r text
		read -r label
		mount -r -t iso9660 "$(findfs LABEL=installer)" /cd
		mount -r -t iso9660 "$(findfs "LABEL=$label")" /answers
		. /answers/Site/answers.v1.conf
		echo "installer: writing $DISK"
		dd if=/cd/system.raw of="$DISK" bs=4M
		blockdev --rereadpt "$DISK"
		mount -t ext4 "${DISK}1" /target
		printf %s "$text" >/target/etc/typed
		echo "$GREETING" >/target/etc/greeting
		umount /target
		sync
		reboot -f
	END
	chmod 755 initrd/init
	(cd initrd && find . | cpio --quiet -o -H newc -R 0:0) >cd/initrd
}

# The system is the Debian image, with its file system shrunk to what it holds. cloud-init grows it again.
make_system() {
	qemu-img convert -O raw "$images/debian.qcow2" disk.raw
	dd if=disk.raw of=root.raw bs=1M skip=1 conv=sparse status=none
	e2fsck -fy root.raw >/dev/null 2>&1 || [ $? = 1 ]
	resize2fs root.raw 400M >/dev/null 2>&1
	{
		head -c 1M disk.raw
		head -c 400M root.raw
	} >cd/system.raw
}

# GRUB is the image's own, and so runs with the image's libraries.
make_boot_loader() {
	unpack './boot/vmlinuz-*' './usr/lib/grub/i386-pc' './usr/bin/grub-mkimage' './usr/lib/x86_64-linux-gnu/*.so.*'
	cp packages/boot/vmlinuz-* cd/vmlinuz
	printf '%s\n' 'linux16 /vmlinuz console=ttyS0 quiet mitigations=off cryptomgr.notests no_timer_check tsc=unstable clocksource=hpet' \
		'initrd16 /initrd' boot >grub.cfg
	libraries=packages/usr/lib/x86_64-linux-gnu
	"$libraries"/ld-linux-x86-64.so.2 --library-path $libraries packages/usr/bin/grub-mkimage -d packages/usr/lib/grub/i386-pc \
		-O i386-pc-eltorito -o cd/boot.img -c grub.cfg -p /boot biosdisk iso9660 linux16 boot
}

make_initrd
make_system
make_boot_loader
xorriso -as mkisofs -quiet -R -V installer -b boot.img -no-emul-boot -boot-load-size 4 -boot-info-table -o new.iso cd 2>/dev/null
mv new.iso "$iso"
echo "$iso"
