package proxmox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/proxmox/api"
	"github.com/drover-infra/packer-plugin-drover/internal/cloudinit"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// seedSerial tells the seed disk from the others, in the guest and at an adoption.
const seedSerial = "drover-seed"

// withSeed sends a node's seed to Proxmox, and lends use the edit that attaches it.
// Whatever the VM does not need afterwards is deleted again.
func (b *Backend) withSeed(ctx context.Context, t *backend.Target, use func(attach edit) error) error {
	o := originOf(t)
	files, err := b.sendSeed(ctx, t, o)
	if err == nil {
		err = use(b.attachSeed(t, files))
	}
	if o.seed != spec.SeedDisk && (err == nil || api.MayHaveRun(err)) {
		return err
	}
	if err != nil {
		files = b.unattached(t.Machine, files)
	}
	// An interrupted run still takes its upload away: it may hold secrets.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTime(ctx))
	defer cancel()
	return cmp.Or(err, b.deleteFiles(ctx, t.Host, files))
}

func cleanUpTime(ctx context.Context) time.Duration {
	if ctx.Err() != nil {
		return 2 * time.Second
	}
	return 10 * time.Minute
}

// sendSeed returns the volumes that it sent, or may have.
func (b *Backend) sendSeed(ctx context.Context, t *backend.Target, o origin) ([]string, error) {
	if o.seed == spec.SeedNative {
		return nil, nil
	}
	seed, err := t.Seed()
	if err != nil {
		return nil, err
	}
	if o.seed == spec.SeedSnippets {
		return b.sendSnippets(ctx, t, o.seedStorage, seed)
	}
	image, err := cloudinit.Image(seed)
	if err != nil {
		return nil, err
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, image); err != nil {
		return nil, err
	}
	u := api.Upload{
		Host: t.Host, Storage: o.seedStorage, Content: seedContent[o.seed], Name: uploadName(t.Mark, map[string]string{spec.SeedDisk: "raw", spec.SeedISO: "iso"}[o.seed]),
		Data: image, Size: image.Size(), SHA256: hex.EncodeToString(sum.Sum(nil)),
	}
	sends := 0
	err = b.api.Ensure(ctx, func() error { sends++; return b.api.Upload(ctx, u) }, func() (bool, error) { return false, nil })
	if err == nil && sends > 1 {
		err = b.awaitUploads(ctx, t.Host)
	}
	return []string{u.Volume()}, failed("upload the seed of", locate(t.Machine), err)
}

// attachSeed is the edit that gives a VM its seed in place of any other.
func (b *Backend) attachSeed(t *backend.Target, files []string) edit {
	mode := originOf(t).seed
	return func(d *draft) {
		storage := b.cluster.storage(t.Host, cmp.Or(t.Node.Storage, storageOf(d.config, d.record.Boot)))
		own := ""
		if mode == spec.SeedNative || mode == spec.SeedSnippets {
			own = d.cloudInitDrive()
		}
		drive := d.config[own]
		d.removeSeed()
		if d.record.Seed, d.record.SeedSlot = mode, own; own != "" {
			d.config[own] = drive
		} else {
			d.record.SeedSlot = d.seedSlot()
		}
		switch slot := d.record.SeedSlot; {
		case mode == spec.SeedDisk:
			d.allocate(slot, storage, "0", 0, api.Props{{Key: "import-from", Value: files[0]}, {Key: "serial", Value: seedSerial}})
		case mode == spec.SeedISO:
			d.setProps(slot, api.Props{{Value: files[0]}, {Key: "media", Value: "cdrom"}})
		case own == "":
			d.allocate(slot, storage, "cloudinit", 0, nil)
		}
		switch mode {
		case spec.SeedSnippets:
			if d.setProps("cicustom", snippetProps(files)); d.config.Props("cicustom").Get("network") == "" {
				d.config["ipconfig0"] = "ip=dhcp" // Proxmox fills the gap, and leaves out NICs that have no ipconfig
			}
		case spec.SeedNative:
			nativeSeed(t, d)
		}
	}
}

func (d *draft) cloudInitDrive() string {
	for _, slot := range d.config.Drives() {
		if isCloudInit(d.config, slot) {
			return slot
		}
	}
	return ""
}

// removeSeed takes our seed out, and Proxmox's own cloud-init drive, which the guest would read first.
func (d *draft) removeSeed() {
	for slot := d.cloudInitDrive(); slot != ""; slot = d.cloudInitDrive() {
		delete(d.config, slot)
	}
	if d.dropVolume(d.record.SeedSlot); d.config.Props(d.record.SeedSlot).Get("media") == "cdrom" {
		delete(d.config, d.record.SeedSlot)
	} else {
		d.detach(d.record.SeedSlot)
	}
	for key := range d.config {
		if _, address := numbered(key, "ipconfig"); address || slices.Contains(cloudInitOptions, key) {
			delete(d.config, key)
		}
	}
}

// seedSlot is on SCSI, as guests miss IDE and SATA drives on some machine types. It counts down from
// the last slot that every controller has, to stay behind the real disks.
func (d *draft) seedSlot() string {
	for i := 13; i > 0; i-- {
		if slot := fmt.Sprint("scsi", i); d.isFree(slot) {
			return slot
		}
	}
	return d.freeSlot("scsi")
}
