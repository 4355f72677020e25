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
	"github.com/vmware/govmomi/nfc"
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

// meter reports reading as one part of the image's progress, and ends it with the context.
type meter struct {
	ctx   context.Context
	image backend.Image
	// from and to bound that part, as shares of the whole.
	from, to    float64
	read, total int64
}

func (m *meter) Write(p []byte) (int, error) {
	m.read += int64(len(p))
	share := m.from + (m.to-m.from)*float64(m.read)/float64(m.total)
	m.image.Progress(int64(float64(m.image.Size) * share))
	return len(p), m.ctx.Err()
}

// Stage imports the image as the build's VM, for Create to finish. No file is left to reuse, so its id is empty.
func (f *Factory) Stage(ctx context.Context, m mark.Template, image backend.Image) (string, error) {
	var unpacked *appliance
	var err error
	upload := &meter{ctx: ctx, image: image, to: 1}
	switch whole := io.NewSectionReader(image.Data, 0, image.Size); image.Format {
	case "ova":
		unpacked, err = readOVA(whole)
	case "vmdk":
		unpacked, err = wrapDisk(whole)
	default:
		// An upload states its length, so the conversion goes to a file first.
		file, createErr := os.CreateTemp(f.options.Scratch, "vmdk")
		if createErr != nil {
			return "", createErr
		}
		_ = os.Remove(file.Name()) // an open file stays readable, and so even a kill leaves nothing
		defer file.Close()
		upload.from = 0.5
		unpacked, err = convert(file, image, &meter{ctx: ctx, image: image, to: upload.from, total: image.DiskSize})
	}
	if err != nil {
		return "", cmp.Or[error](ctx.Err(), spec.Fault{Path: "image", Problem: err.Error()})
	}
	return "", vcenter.Failed("importing the image", f.deploy(ctx, m, unpacked, upload))
}

// convert writes a raw or qcow2 image to a file as a stream-optimised disk, and wraps that.
func convert(to *os.File, image backend.Image, progress io.Writer) (*appliance, error) {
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
	if err != nil {
		return nil, err
	}
	return wrapDisk(io.NewSectionReader(to, 0, size))
}

// wrapDisk describes the least VM that holds a stream-optimised disk.
func wrapDisk(disk *io.SectionReader) (*appliance, error) {
	info, err := govmdk.Seek(io.NewSectionReader(disk, 0, disk.Size()))
	if errors.Is(err, govmdk.ErrInvalidFormat) {
		return nil, errors.New("it is a VMDK that is not stream-optimised; give the qcow2 or raw image, or convert it with `qemu-img convert -O qcow2`")
	}
	if info == nil {
		return nil, err
	}
	info.Name, info.ImportName, info.Size = "disk.vmdk", "disk", disk.Size()
	descriptor, err := info.OVF()
	return &appliance{descriptor: descriptor, files: map[string]*io.SectionReader{info.Name: disk}, bare: true}, err
}

// isDescriptor passes over the "._" file that macOS packs beside each.
func isDescriptor(name string) bool {
	return strings.EqualFold(path.Ext(name), ".ovf") && !strings.HasPrefix(path.Base(name), "._")
}

// readOVA finds the descriptor and the files in an OVA, without copying them.
func readOVA(file *io.SectionReader) (*appliance, error) {
	a := &appliance{files: map[string]*io.SectionReader{}}
	var descriptor []byte
	archive := tar.NewReader(file)
	for {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil && descriptor == nil && isDescriptor(entry.Name) {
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
		compressed := ref.Compression != nil && *ref.Compression != "identity"
		if compressed || ref.ChunkSize != nil {
			return nil, fmt.Errorf("its file %s is compressed or in chunks; pack the OVA again without that", ref.Href)
		}
		if a.files[path.Clean(ref.Href)] == nil {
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
	client := f.vc.Client
	plan, err := ovf.NewManager(client).CreateImportSpec(ctx, a.descriptor, f.place.Pool.Ref, f.place.Datastore.Ref, &params)
	if err != nil {
		return err
	}
	if len(plan.Error) > 0 {
		return task.Error{LocalizedMethodFault: &plan.Error[0]}
	}
	config := &plan.ImportSpec.(*types.VirtualMachineImportSpec).ConfigSpec // the descriptor holds one VM
	config.InstanceUuid, config.Annotation = identity.InstanceUuid, identity.Annotation
	if a.bare {
		config.Version, config.GuestId = fmt.Sprintf("vmx-%d", cmp.Or(f.options.Hardware, 15)), cmp.Or(f.options.GuestID, "other4xLinux64Guest")
		config.Firmware = firmwareOf(f.order.Firmware)
	}
	uncancelled := context.WithoutCancel(ctx)
	lease, err := object.NewResourcePool(client, f.place.Pool.Ref).ImportVApp(uncancelled, plan.ImportSpec, object.NewFolder(client, f.place.Folder.Ref), object.NewHostSystem(client, f.host.Ref))
	if err != nil {
		return err
	}
	if err := f.sendFiles(ctx, lease, plan.FileItem, a, progress); err != nil {
		_ = lease.Abort(uncancelled, nil) // what it leaves has the build's mark, and is cleared away
		return err
	}
	return lease.Complete(uncancelled)
}

func (f *Factory) sendFiles(ctx context.Context, lease *nfc.Lease, files []types.OvfFileItem, a *appliance, progress *meter) error {
	limited, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), vcenter.TaskTime, errors.New("timed out waiting for the import to begin"))
	defer cancel()
	info, err := lease.Wait(limited, files)
	if err != nil {
		return cmp.Or(context.Cause(limited), err)
	}
	if len(info.Items) != len(files) {
		return fmt.Errorf("vCenter takes %d of its %d files", len(info.Items), len(files))
	}
	f.imported = info.Entity
	for i, item := range info.Items {
		info.Items[i].Size = a.files[path.Clean(item.Path)].Size()
		progress.total += info.Items[i].Size
	}
	defer lease.StartUpdater(ctx, info).Done() // without news, vCenter ends the lease after five minutes
	for _, item := range info.Items {
		if err := lease.Upload(ctx, item, io.TeeReader(a.files[path.Clean(item.Path)], progress), soap.Upload{ContentLength: item.Size}); err != nil {
			return fmt.Errorf("sending %s to %s: %w", item.Path, item.URL.Host, err)
		}
	}
	return nil
}
