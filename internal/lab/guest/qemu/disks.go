// Package qemu plays VMs as real guests.
package qemu

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"

	"github.com/kdomanski/iso9660"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/guest/lan"
)

const emulator = "qemu-system-x86_64"

// Driver implements guest.Driver.
type Driver struct {
	dir, accel string
	network    *lan.Network
	formats    sync.Map // of each disk, by path. What is not here is raw.
}

// New returns a driver that writes each guest's console to dir/ID.log.
func New(dir, accel string, network *lan.Network) (*Driver, error) {
	for _, program := range []string{emulator, "qemu-img"} {
		if _, err := exec.LookPath(program); err != nil {
			return nil, fmt.Errorf("--guests qemu needs %s: install QEMU (on Debian: qemu-system-x86 qemu-utils)", program)
		}
	}
	return &Driver{dir: dir, accel: accel, network: network}, os.MkdirAll(dir, 0o750)
}

func (d *Driver) format(path string) string {
	stored, _ := d.formats.Load(path)
	format, _ := stored.(string)
	return cmp.Or(format, "raw")
}

func qemuImg(args ...string) error {
	if out, err := exec.Command("qemu-img", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s (%w)", bytes.TrimSpace(out), err)
	}
	return nil
}

// NewDisk makes a blank disk.
func (d *Driver) NewDisk(path string, size int64) error {
	return qemuImg("create", "-f", "raw", path, strconv.FormatInt(size, 10))
}

// ImportDisk keeps a raw image raw, so that a seed can be read without QEMU.
func (d *Driver) ImportDisk(path, file, format string) error {
	if format != "raw" {
		d.formats.Store(path, "qcow2")
	}
	return qemuImg("convert", "--force-share", "-f", format, "-O", d.format(path), file, path)
}

// CloneDisk makes a copy, or an overlay.
func (d *Driver) CloneDisk(path, source string, linked bool) error {
	if !linked {
		return d.ImportDisk(path, source, d.format(source))
	}
	d.formats.Store(path, "qcow2")
	return qemuImg("create", "-f", "qcow2", "-F", d.format(source), "-b", source, path)
}

// ResizeDisk grows a disk that no guest has open.
func (d *Driver) ResizeDisk(path string, size int64) error {
	return qemuImg("resize", "-f", d.format(path), path, strconv.FormatInt(size, 10))
}

// RemoveDisk deletes a disk.
func (d *Driver) RemoveDisk(path string) {
	d.formats.Delete(path)
	_ = os.Remove(path)
}

// writeCloudInit fills Proxmox's own cloud-init drive.
func writeCloudInit(path string, files map[string]string) error {
	image, err := iso9660.NewWriter()
	if err != nil {
		return err
	}
	defer func() { _ = image.Cleanup() }()
	for name, content := range files {
		err = errors.Join(err, image.AddFile(strings.NewReader(content), name))
	}
	var iso bytes.Buffer
	return errors.Join(err, image.WriteTo(&iso, "cidata"), os.WriteFile(path, iso.Bytes(), 0o600))
}
