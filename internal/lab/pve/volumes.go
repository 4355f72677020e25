package pve

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"time"
)

const cloudInitSize = 4 << 20

// place gives a volume the first free name of its owner on a storage, and files it there.
func (v *volume) place(s *storage, h *host, cloudInit bool) {
	taken := map[string]bool{}
	for key, other := range s.volumes {
		if other.owner == v.owner && key == s.key(h, key.name) {
			_, suffix, _ := strings.Cut(strings.TrimSuffix(key.name, "."+other.format), "-disk-")
			taken[suffix] = true
		}
	}
	n := 0
	for taken[fmt.Sprint(n)] {
		n++
	}
	name := fmt.Sprintf("vm-%d-disk-%d", v.owner, n)
	if cloudInit {
		name = fmt.Sprintf("vm-%d-cloudinit", v.owner)
	}
	if s.path != "" {
		name = fmt.Sprintf("%d/%s.%s", v.owner, name, v.format)
	}
	v.storage, v.volumeKey = s, s.key(h, name)
	s.volumes[v.volumeKey] = v
}

func (v *volume) unplace() { delete(v.storage.volumes, v.volumeKey) }

func (v *volume) markAsBase() {
	v.unplace()
	v.name = strings.Replace(v.name, "vm-", "base-", 1)
	v.storage.volumes[v.volumeKey] = v
}

// newVolume describes a volume to allocate. fill writes its file; the default is a blank disk.
type newVolume struct {
	storage   *storage
	owner     int
	format    string
	size      int64
	cloudInit bool
	fill      func(file string) error
}

// allocate makes a volume under the storage's lock, and fills it outside.
func (k *call) allocate(n newVolume) (*volume, error) {
	s := n.storage
	v := &volume{owner: n.owner, format: cmp.Or(n.format, "raw"), size: n.size, ctime: time.Now().Unix()}
	switch {
	case s.path == "" && v.format != "raw":
		return nil, fail("unsupported format '%s'", v.format)
	case s.path != "" && n.cloudInit:
		v.format = "qcow2"
	case s.kind == "zfspool":
		v.size = roundUp(v.size, 1<<20)
	case s.path == "":
		v.size = roundUp(v.size, 4<<20) // LVM's extent
	}
	err := k.lockStorage(s, func() error {
		if s.full || s.kind == "lvm" && s.used(k.host)+v.size > storageSize {
			return s.noSpace()
		}
		k.diskFiles++
		v.file = filepath.Join(k.cfg.Dir, "disks", fmt.Sprintf("%d-%d", n.owner, k.diskFiles))
		v.place(s, k.host, n.cloudInit)
		return nil
	})
	if err != nil || n.cloudInit { // a cloud-init drive is written at each start
		return v, err
	}
	file, size := v.file, v.size
	k.unlocked(func() {
		if n.fill == nil {
			err = k.cfg.Driver.NewDisk(file, size)
		} else if err = n.fill(file); err == nil && size != n.size {
			err = k.cfg.Driver.ResizeDisk(file, size)
		}
	})
	if err != nil {
		k.discard(v)
	}
	return v, err
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// copyVolume makes a full copy, in the source's format where the storage allows it.
func (k *call) copyVolume(source *volume, s *storage, owner int, format string) (*volume, error) {
	if format = cmp.Or(format, source.format); s.path == "" {
		format = "raw"
	}
	k.spend(costImport)
	from := source.file
	return k.allocate(newVolume{storage: s, owner: owner, format: format, size: source.size, fill: func(file string) error {
		return k.cfg.Driver.CloneDisk(file, from, false)
	}})
}

func (k *call) linkVolume(base *volume, owner int) (*volume, error) {
	format, from := "raw", base.file
	if base.storage.path != "" {
		format = "qcow2"
	}
	base.pinned = true
	v, err := k.allocate(newVolume{storage: base.storage, owner: owner, format: format, size: base.size, fill: func(file string) error {
		return k.cfg.Driver.CloneDisk(file, from, true)
	}})
	if err == nil && base.storage.kind != "lvmthin" {
		v.base = base
	}
	return v, err
}

func (k *call) freeVolume(v *volume) error {
	return k.lockStorage(v.storage, func() error {
		k.discard(v)
		return nil
	})
}

func (c *Cluster) discard(v *volume) {
	if v.unplace(); !v.pinned {
		c.cfg.Driver.RemoveDisk(v.file)
	}
}
