package builder

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	packersdk "github.com/hashicorp/packer-plugin-sdk/packer"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/drover-infra/packer-plugin-drover/internal/backend"
)

// unpackers are keyed by the bytes that their format starts with.
var unpackers = map[string]func(io.Reader) (io.Reader, error){
	"\x1f\x8b":         func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
	"\xfd7zXZ\x00":     func(r io.Reader) (io.Reader, error) { return xz.NewReader(r) },
	"\x28\xb5\x2f\xfd": func(r io.Reader) (io.Reader, error) { return zstd.NewReader(r, zstd.WithDecoderConcurrency(1)) },
	"BZh":              func(r io.Reader) (io.Reader, error) { return bzip2.NewReader(r), nil },
}

// disk is an open disk image.
type disk struct {
	backend.Image
	file     *os.File
	unpacked bool
}

func (d *disk) close() {
	_ = d.file.Close()
	if d.unpacked {
		_ = os.Remove(d.file.Name())
	}
}

// openDisk opens an image and tells its format by its content. A compressed one is unpacked
// to a file first, as an upload must state its length.
func openDisk(ctx context.Context, name string, ui packersdk.Ui) (*disk, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	d := &disk{file: file}
	head, err := d.head()
	for magic, unpacker := range unpackers {
		if err == nil && !d.unpacked && bytes.HasPrefix(head, []byte(magic)) {
			if err = d.unpack(ctx, unpacker, ui); err == nil {
				head, err = d.head()
			}
		}
	}
	if err == nil {
		err = d.identify(head)
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// head reads the file's size, and enough of its start to tell an ISO. A shorter file is padded.
func (d *disk) head() ([]byte, error) {
	info, err := d.file.Stat()
	if err != nil {
		return nil, err
	}
	d.Data, d.Size = d.file, info.Size()
	head := make([]byte, 0x8006)
	_, err = d.file.ReadAt(head[:min(d.Size, int64(len(head)))], 0)
	return head, err
}

func (d *disk) unpack(ctx context.Context, unpacker func(io.Reader) (io.Reader, error), ui packersdk.Ui) error {
	// The cache is on a disk, where the temporary folder is often in memory.
	folder, err := packersdk.CachePath("drover", "unpacked")
	if err == nil {
		err = os.MkdirAll(folder, 0o700)
	}
	if err != nil {
		return err
	}
	target, err := os.CreateTemp(folder, "image")
	if err != nil {
		return err
	}
	_ = os.Remove(target.Name()) // where an open file can be unlinked, even a kill leaves nothing
	ui.Say("Unpacking the image")
	packed := ui.TrackProgress("unpacking", 0, d.Size, d.file)
	defer packed.Close()
	d.file, d.unpacked = target, true
	plain, err := unpacker(bufio.NewReaderSize(packed, 1<<20))
	if err == nil {
		_, err = io.Copy(target, cancellable{ctx, plain})
	}
	if err != nil {
		return fmt.Errorf("unpacking it: %w", err)
	}
	return nil
}

func (d *disk) identify(head []byte) error {
	switch {
	case bytes.HasPrefix(head, []byte("QFI\xfb")):
		if binary.BigEndian.Uint64(head[8:]) != 0 {
			return errors.New("it depends on a backing file; flatten it with `qemu-img convert`")
		}
		d.Format, d.DiskSize = "qcow2", int64(binary.BigEndian.Uint64(head[24:]))
	case bytes.HasPrefix(head, []byte("KDMV")):
		d.Format, d.DiskSize = "vmdk", 512*int64(binary.LittleEndian.Uint64(head[12:]))
	case string(head[257:262]) == "ustar":
		d.Format = "ova"
	case string(head[0x8001:]) == "CD001":
		return errors.New("it is an ISO, not a disk image; install it with another builder, and give that template as source_template")
	// A raw disk starts with a partition table, or with the blank sector of a bare file system.
	case d.Size > 0 && d.Size%512 == 0 && (string(head[510:512]) == "\x55\xaa" || bytes.Equal(head[:512], make([]byte, 512))):
		d.Format, d.DiskSize = "raw", d.Size
	default:
		return fmt.Errorf("it is not a disk image, as it starts with %q; give a qcow2, raw or vmdk file", head[:min(d.Size, 24)])
	}
	return nil
}
