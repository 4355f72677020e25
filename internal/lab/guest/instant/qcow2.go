package instant

import (
	"encoding/binary"
	"errors"
	"io"
)

// The parts of a qcow2 table entry.
const (
	offsetMask     = 0x00ff_ffff_ffff_fe00
	compressedFlag = 1 << 62
	zeroFlag       = 1
)

// qcow2 reads the disk inside an image that has neither compression nor a backing file.
type qcow2 struct {
	file   io.ReaderAt
	header struct {
		Magic         [4]byte
		Version       uint32
		BackingOffset uint64
		BackingSize   uint32
		ClusterBits   uint32
		Size          int64
		Encryption    uint32
		L1Entries     uint32
		L1Offset      int64
	}
}

// openDisk returns the disk in an image file, which is either qcow2 or raw.
func openDisk(file io.ReaderAt) io.ReaderAt {
	q := &qcow2{file: file}
	err := binary.Read(io.NewSectionReader(file, 0, 512), binary.BigEndian, &q.header)
	if err != nil || string(q.header.Magic[:]) != "QFI\xfb" || q.header.ClusterBits < 9 || q.header.ClusterBits > 21 {
		return file
	}
	return q
}

func (q *qcow2) ReadAt(p []byte, at int64) (int, error) {
	clusterSize := int64(1) << q.header.ClusterBits
	done := 0
	for done < len(p) {
		position := at + int64(done)
		if position >= q.header.Size {
			return done, io.EOF
		}
		within := position % clusterSize
		part := p[done:min(len(p), done+int(clusterSize-within))]
		start, err := q.locate(position / clusterSize)
		if err != nil {
			return done, err
		}
		if start == 0 {
			clear(part)
		} else if _, err := q.file.ReadAt(part, start+within); err != nil {
			return done, err
		}
		done += len(part)
	}
	return done, nil
}

// locate returns where a cluster of the disk is in the file, or 0 if it reads as zeros.
func (q *qcow2) locate(cluster int64) (int64, error) {
	perTable := int64(1) << q.header.ClusterBits / 8
	if cluster/perTable >= int64(q.header.L1Entries) {
		return 0, nil
	}
	table, err := q.entry(q.header.L1Offset, cluster/perTable)
	if err != nil || table&offsetMask == 0 {
		return 0, err
	}
	data, err := q.entry(table&offsetMask, cluster%perTable)
	switch {
	case data&compressedFlag != 0:
		return 0, errors.New("the lab cannot read a compressed qcow2")
	case data&zeroFlag != 0:
		return 0, err
	}
	return data & offsetMask, err
}

func (q *qcow2) entry(table, index int64) (int64, error) {
	var value int64
	err := binary.Read(io.NewSectionReader(q.file, table+8*index, 8), binary.BigEndian, &value)
	return value, err
}
