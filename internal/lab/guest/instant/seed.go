package instant

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"os"
	"strings"

	"github.com/kdomanski/iso9660"
	"gopkg.in/yaml.v3"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/guest"
)

// seed is a NoCloud data source.
type seed struct {
	device string
	files  map[string]string
}

// SeedFiles returns the files that cloud-init would read from a VM's drives, or nil.
func SeedFiles(drives []guest.Drive) map[string]string { return findSeed(drives).files }

// findSeed prefers Proxmox's cloud-init drive, then a CD, then a disk.
func findSeed(drives []guest.Drive) seed {
	for _, drive := range drives {
		if drive.CloudInit != nil {
			return seed{"/dev/sr0", drive.CloudInit}
		}
	}
	var found seed
	for _, drive := range drives {
		switch files := readSeedImage(drive.Path); {
		case files != nil && drive.CD:
			return seed{"/dev/sr0", files}
		case files != nil:
			found = seed{"/dev/sdb", files}
		}
	}
	return found
}

// readSeedImage returns the files of an ISO image, raw or inside a qcow2, that cloud-init would take, or nil.
func readSeedImage(path string) map[string]string {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	image, err := iso9660.OpenImage(openDisk(file))
	if err != nil {
		return nil
	}
	label, _ := image.Label()
	root, err := image.RootDir()
	label = strings.TrimRight(label, "\x00 ")
	if err != nil || (label != "cidata" && label != "CIDATA") {
		return nil
	}
	entries, _ := root.GetChildren()
	files := map[string]string{}
	for _, entry := range entries {
		if !entry.IsDir() {
			content, _ := io.ReadAll(entry.Reader())
			files[strings.ToLower(entry.Name())] = string(content)
		}
	}
	for _, name := range []string{"user-data", "meta-data"} {
		if _, ok := files[name]; !ok {
			return nil
		}
	}
	return files
}

// userData is user-data or vendor-data with its parts merged.
type userData struct {
	config   map[string]any
	scripts  []string
	warnings []string
}

func parseUserData(text string) userData {
	data := userData{config: map[string]any{}}
	data.add(text, "", "")
	return data
}

func (u *userData) add(text, contentType, mergeType string) {
	text = gunzip(text)
	switch start := strings.ToLower(strings.TrimSpace(text)); {
	case start == "":
	case strings.HasPrefix(start, "## template:"):
		_, rest, _ := strings.Cut(text, "\n")
		u.add(rest, "", mergeType)
	case strings.HasPrefix(start, "#cloud-config") || contentType == "text/cloud-config":
		u.merge(text, mergeType)
	case strings.HasPrefix(start, "#!") || strings.HasPrefix(contentType, "text/x-shellscript"):
		u.scripts = append(u.scripts, text)
	case strings.HasPrefix(start, "#cloud-boothook"), strings.HasPrefix(start, "#include"):
	case strings.Contains(start, "mime-version:"):
		u.addMultipart(text)
	default:
		u.warnings = append(u.warnings, fmt.Sprintf("Unhandled non-multipart (text/x-not-multipart) userdata: 'b%.24q...'", text))
	}
}

func (u *userData) addMultipart(text string) {
	message, err := mail.ReadMessage(strings.NewReader(text))
	if err != nil {
		return
	}
	_, params, _ := mime.ParseMediaType(message.Header.Get("Content-Type"))
	parts := multipart.NewReader(message.Body, params["boundary"])
	for {
		part, err := parts.NextPart()
		if err != nil {
			return
		}
		body, _ := io.ReadAll(part)
		contentType, _, _ := mime.ParseMediaType(part.Header.Get("Content-Type"))
		u.add(decode(string(body), part.Header.Get("Content-Transfer-Encoding")), contentType,
			part.Header.Get("Merge-Type")+part.Header.Get("X-Merge-Type"))
	}
}

// merge lets a later part replace a key, unless it asks to extend lists.
func (u *userData) merge(text, how string) {
	var part map[string]any
	if err := yaml.Unmarshal([]byte(text), &part); err != nil {
		u.warnings = append(u.warnings, "Failed loading yaml blob. "+err.Error())
		return
	}
	how += fmt.Sprint(part["merge_how"], part["merge_type"])
	for key, value := range part {
		old, _ := u.config[key].([]any)
		if list, ok := value.([]any); ok && strings.Contains(how, "append") {
			value = append(old, list...)
		} else if ok && strings.Contains(how, "prepend") {
			value = append(list, old...)
		}
		u.config[key] = value
	}
}

func decode(text, encoding string) string {
	if strings.Contains(encoding, "base64") || strings.Contains(encoding, "b64") {
		raw, _ := base64.StdEncoding.DecodeString(text)
		text = string(raw)
	}
	return gunzip(text)
}

func gunzip(text string) string {
	if !strings.HasPrefix(text, "\x1f\x8b") {
		return text
	}
	var plain bytes.Buffer
	if reader, err := gzip.NewReader(strings.NewReader(text)); err == nil {
		_, _ = plain.ReadFrom(reader)
	}
	return plain.String()
}
