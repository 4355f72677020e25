package pve

import (
	"compress/bzip2"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
)

func (k *call) downloadURL() (any, error) {
	administers := k.may("/", "Sys.Audit") && k.may("/", "Sys.Modify")
	if !administers && !k.may("/nodes/"+k.host.name, "Sys.AccessNetwork") {
		return nil, forbidden("")
	}
	s, path, err := k.destination()
	if err != nil {
		return nil, err
	}
	return k.startTask("download", filepath.Base(path), func() (err error) {
		if k.has("compression") && k.p["content"] != "iso" {
			return fail("decompression not supported for %s", k.p["content"])
		}
		k.logf("downloading %s to %s", k.p["url"], path)
		_, statErr := os.Stat(path)
		exists := statErr == nil
		if exists && !k.has("checksum") {
			return fail("refusing to override existing file '%s'", path)
		}
		if exists {
			k.unlocked(func() { err = k.verify(path) })
			if err != nil {
				return fail("%v, aborting", err)
			}
			return nil
		}
		var temporary string
		k.unlocked(func() { temporary, err = k.fetch() })
		defer func() { _ = os.Remove(temporary) }()
		if err != nil {
			return err
		}
		return k.install(s, temporary, path)
	})
}

// fetch downloads to a temporary file. It reports failures by wget's exit codes.
func (k *call) fetch() (string, error) {
	transport := &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, DialContext: k.dialOut,
		TLSClientConfig: &tls.Config{InsecureSkipVerify: k.p["verify-certificates"] == "0"}, // the caller's choice
	}
	request, err := http.NewRequestWithContext(k.task.ctx, http.MethodGet, k.p["url"], nil)
	if err != nil {
		return "", fail("download failed: exit code 1")
	}
	response, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		return "", fail("download failed: exit code 4")
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return "", fail("download failed: exit code 8")
	}
	path, err := k.spool(response.Body)
	if err != nil {
		return "", fail("download failed: exit code 4")
	}
	if err := k.verify(path); err != nil || !k.has("compression") {
		return path, err
	}
	defer func() { _ = os.Remove(path) }()
	return k.decompress(path)
}

func (k *call) decompress(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	switch k.p["compression"] {
	case "bz2":
		return k.spool(bzip2.NewReader(file))
	case "gz":
		plain, err := gzip.NewReader(file)
		if err != nil {
			return "", err
		}
		return k.spool(plain)
	}
	return "", fail("the lab cannot decompress '%s'", k.p["compression"])
}

// dialOut keeps a lab without internet on loopback. It does not even look names up.
func (c *Cluster) dialOut(ctx context.Context, network, address string) (net.Conn, error) {
	name, _, _ := net.SplitHostPort(address)
	if !c.cfg.Internet && name != "localhost" && !net.ParseIP(name).IsLoopback() {
		return nil, errors.New("the lab has no internet")
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}
