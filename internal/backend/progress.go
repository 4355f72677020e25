package backend

import "io"

// ReadWithProgress reads data from its start. If progress is not nil, it is told how much has been read.
func ReadWithProgress(data io.ReaderAt, size int64, progress func(read int64)) io.Reader {
	section := io.NewSectionReader(data, 0, size)
	if progress == nil {
		return section
	}
	return &progressReader{data: section, progress: progress}
}

type progressReader struct {
	data     io.Reader
	read     int64
	progress func(int64)
}

func (r *progressReader) Read(p []byte) (int, error) {
	n, err := r.data.Read(p)
	r.read += int64(n)
	r.progress(r.read)
	return n, err
}
