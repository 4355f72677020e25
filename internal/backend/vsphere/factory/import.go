package factory

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/lima-vm/go-qcow2reader/image/qcow2"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/ovf"
	"github.com/vmware/govmomi/task"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
	govmdk "github.com/vmware/govmomi/vmdk"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vcenter"
	"github.com/drover-infra/packer-plugin-drover/internal/backend/vsphere/vmdk"
	"github.com/drover-infra/packer-plugin-drover/internal/mark"
	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

const maxDescriptor = 4 << 20

// appliance is what vCenter imports: an OVF descriptor, and the files that it names.
type appliance struct {
	descriptor string
	networks   []string
	files      map[string]*io.SectionReader
	// bare is set if the descriptor is only ours, around a disk.
	bare bool
}

// meter reports reading as a share of the image's size, and ends it with the context.
type meter struct {
	ctx      context.Context
	image    backend.Image
	from, to float64
	read, of int64
}

func (m *meter) Write(p []byte) (int, error) {
	if m.read += int64(len(p)); m.image.Progress != nil {
		m.image.Progress(int64(float64(m.image.Size) * (m.from + (m.to-m.from)*float64(m.read)/float64(m.of))))
	}
	return len(p), m.ctx.Err()
}

// Stage imports the image as the build's VM, for Create to finish. No file is left to reuse, so its id is empty.
func (f *Factory) Stage(ctx context.Context, m mark.Template, image backend.Image) (string, error) {
	if faults := f.fits(image.DiskSize); len(faults) > 0 {
		return "", faults
	}
	var a *appliance
	var err error
	upload, disk := &meter{ctx: ctx, image: image, to: 1}, io.NewSectionReader(image.Data, 0, image.Size)
	switch image.Format {
	case "ova":
		a, err = readOVA(disk)
	case "vmdk":
		a, err = around(disk)
	default:
		// An upload states its length, so the conversion goes to a file first.
		var file *os.File
		if file, err = os.CreateTemp(f.options.Scratch, "vmdk"); err != nil {
			return "", err
		}
		_ = os.Remove(file.Name()) // where an open file can be unlinked, even a kill leaves nothing
		defer func() { _, _ = file.Close(), os.Remove(file.Name()) }()
		upload.from = 0.5
		if disk, err = convert(file, image, &meter{ctx: ctx, image: image, to: upload.from, of: image.DiskSize}); err == nil {
			a, err = around(disk)
		}
	}
	if err != nil {
		return "", cmp.Or[error](ctx.Err(), spec.Fault{Path: "image", Problem: err.Error()})
	}
	return "", vcenter.Failed("importing the image", f.deploy(ctx, m, a, upload))
}

func convert(to *os.File, image backend.Image, progress io.Writer) (*io.SectionReader, error) {
	raw := image.Data
	if image.Format == "qcow2" {
		qcow2.SetDecompressor(qcow2.CompressionTypeZstd, func(r io.Reader) (io.ReadCloser, error) {
			unpacker, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
			if err != nil {
				return nil, err
			}
			return unpacker.IOReadCloser(), nil
		})
		disk, err := qcow2.Open(image.Data, nil) // one with a backing file has been refused
		if err == nil {
			raw, err = disk, disk.Readable()
		}
		if err != nil {
			return nil, fmt.Errorf("reading it as qcow2: %w", err)
		}
	}
	if err := vmdk.Write(to, io.TeeReader(io.NewSectionReader(raw, 0, image.DiskSize), progress), image.DiskSize); err != nil {
		return nil, fmt.Errorf("converting it: %w", err)
	}
	size, err := to.Seek(0, io.SeekCurrent)
	return io.NewSectionReader(to, 0, size), err
}

// around describes the least VM that holds a stream-optimised disk.
func around(disk *io.SectionReader) (*appliance, error) {
	info, err := govmdk.Seek(io.NewSectionReader(disk, 0, disk.Size()))
	if errors.Is(err, govmdk.ErrInvalidFormat) {
		return nil, errors.New("it is a VMDK that is not stream-optimised; give the qcow2 or raw image, or convert it with `qemu-img convert -O qcow2`")
	} else if info == nil {
		return nil, err
	}
	info.Name, info.ImportName, info.Size = "disk.vmdk", "disk", disk.Size()
	descriptor, err := info.OVF()
	return &appliance{descriptor: descriptor, files: map[string]*io.SectionReader{info.Name: disk}, bare: true}, err
}

func readOVA(file *io.SectionReader) (*appliance, error) {
	a := &appliance{files: map[string]*io.SectionReader{}}
	var descriptor []byte
	for archive := tar.NewReader(file); ; {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		// macOS packs a "._" file beside each.
		if err == nil && descriptor == nil && strings.EqualFold(path.Ext(entry.Name), ".ovf") && !strings.HasPrefix(path.Base(entry.Name), "._") {
			descriptor, err = io.ReadAll(io.LimitReader(archive, maxDescriptor))
		} else if err == nil {
			at, _ := file.Seek(0, io.SeekCurrent) // the entry's content is next
			a.files[path.Clean(entry.Name)] = io.NewSectionReader(file, at, entry.Size)
		}
		if err != nil {
			return nil, fmt.Errorf("reading it as an OVA: %w", err)
		}
	}
	if descriptor == nil {
		return nil, errors.New("it is a tar file with no .ovf descriptor; give an OVA, or the disk image that it holds")
	}
	descriptor = bytes.TrimPrefix(descriptor, []byte("\ufeff"))
	envelope, err := ovf.Unmarshal(bytes.NewReader(descriptor))
	if err != nil {
		return nil, fmt.Errorf("reading its descriptor: %w", err)
	}
	if envelope.VirtualSystem == nil {
		return nil, errors.New("it is an OVA that does not hold exactly one VM")
	}
	for _, ref := range envelope.References {
		if ref.Compression != nil && *ref.Compression != "identity" || ref.ChunkSize != nil {
			return nil, fmt.Errorf("its file %s is compressed or in chunks; pack the OVA again without that", ref.Href)
		} else if a.files[path.Clean(ref.Href)] == nil {
			return nil, fmt.Errorf("its descriptor names %s, which it does not hold", ref.Href)
		}
	}
	for _, network := range cmp.Or(envelope.Network, &ovf.NetworkSection{}).Networks {
		a.networks = append(a.networks, network.Name)
	}
	a.descriptor = string(descriptor)
	return a, nil
}

// deploy makes the VM, marked by that same call, and sends its files.
func (f *Factory) deploy(ctx context.Context, m mark.Template, a *appliance, progress *meter) error {
	name, identity := f.identity(m, "")
	params := types.OvfCreateImportSpecParams{EntityName: name, DiskProvisioning: string(types.OvfCreateImportSpecParamsDiskProvisioningTypeThin), HostSystem: &f.host.Ref}
	for _, network := range a.networks {
		params.NetworkMapping = append(params.NetworkMapping, types.OvfNetworkMapping{Name: network, Network: f.network.Ref})
	}
	c := f.vc.Client
	plan, err := ovf.NewManager(c).CreateImportSpec(ctx, a.descriptor, f.place.Pool.Ref, f.place.Datastore.Ref, &params)
	if err != nil {
		return err
	} else if len(plan.Error) > 0 {
		return task.Error{LocalizedMethodFault: &plan.Error[0]}
	}
	config := &plan.ImportSpec.(*types.VirtualMachineImportSpec).ConfigSpec // the descriptor holds one VM
	config.InstanceUuid, config.Annotation = identity.InstanceUuid, identity.Annotation
	if a.bare {
		config.Version, config.GuestId = fmt.Sprintf("vmx-%d", cmp.Or(f.options.Hardware, 15)), cmp.Or(f.options.GuestID, "other4xLinux64Guest")
		config.Firmware = firmwareOf(f.order.Firmware)
	}
	sure := context.WithoutCancel(ctx)
	lease, err := object.NewResourcePool(c, f.place.Pool.Ref).ImportVApp(sure, plan.ImportSpec, object.NewFolder(c, f.place.Folder.Ref), object.NewHostSystem(c, f.host.Ref))
	if err != nil {
		return err
	}
	send := func() error {
		limited, cancel := context.WithTimeoutCause(sure, vcenter.TaskTime, errors.New("timed out waiting for the import to begin"))
		defer cancel()
		info, err := lease.Wait(limited, plan.FileItem)
		if err != nil {
			return cmp.Or(context.Cause(limited), err)
		}
		if len(info.Items) != len(plan.FileItem) {
			return fmt.Errorf("vCenter takes %d of its %d files", len(info.Items), len(plan.FileItem))
		}
		f.imported = info.Entity
		for i, item := range info.Items {
			info.Items[i].Size = a.files[path.Clean(item.Path)].Size()
			progress.of += info.Items[i].Size
		}
		defer lease.StartUpdater(ctx, info).Done() // without news, vCenter ends the lease after five minutes
		for _, item := range info.Items {
			if err := lease.Upload(ctx, item, io.TeeReader(a.files[path.Clean(item.Path)], progress), soap.Upload{ContentLength: item.Size}); err != nil {
				return fmt.Errorf("sending %s to %s: %w", item.Path, item.URL.Host, err)
			}
		}
		return nil
	}
	if err := send(); err != nil {
		_ = lease.Abort(sure, nil) // what it leaves has the build's mark, and is cleared away
		return err
	}
	return lease.Complete(sure)
}
