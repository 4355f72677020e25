package replay

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/kdomanski/iso9660"
)

// The recordings leave out the files. These stand in for them.

func qcow2(size uint64) []byte {
	return binary.BigEndian.AppendUint64(append([]byte("QFI\xfb"), make([]byte, 20)...), size)
}

func (s *stage) content(name string, size int) []byte {
	switch {
	case name == "guest.qcow2":
		return qcow2(1 << 30)
	case strings.HasSuffix(name, ".qcow2") && name != "fake.qcow2":
		return qcow2(64 << 20)
	}
	image, err := iso9660.NewWriter()
	check(s.t, err)
	defer func() { _ = image.Cleanup() }()
	check(s.t, image.AddFile(strings.NewReader("instance-id: a\n"), "meta-data"))
	check(s.t, image.AddFile(strings.NewReader("#cloud-config\nwrite_files: [{path: /etc/lab-seed, content: é}]\n"), "user-data"))
	var iso bytes.Buffer
	check(s.t, image.WriteTo(&iso, "cidata"))
	return append(iso.Bytes(), make([]byte, size)...)[:size]
}

func serveDownloads(t *testing.T) string {
	mux := http.NewServeMux()
	mux.HandleFunc("/t.qcow2", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(qcow2(64 << 20)) })
	mux.HandleFunc("/t.gz", func(w http.ResponseWriter, _ *http.Request) { _ = gzip.NewWriter(w).Close() })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

var (
	uploaded      = regexp.MustCompile(`^<multipart file (.*), (\d+) bytes>$`)
	wrongChecksum = fmt.Sprintf("%x", sha256.Sum256([]byte("x"))) // the one that the recordings use to be refused
)

// translate replaces what a request took from earlier replies, or from its files. It returns the file to upload, if any.
func (s *stage) translate(x exchange) (path string, params map[string]any, upload []byte) {
	parts := strings.Split(x.Path, "/")
	for i, part := range parts {
		if upid, _ := url.PathUnescape(part); s.ours[upid] != "" && strings.HasPrefix(upid, "UPID") {
			parts[i] = url.PathEscape(s.ours[upid])
		}
	}
	params = map[string]any{}
	maps.Copy(params, x.Params)
	for _, name := range []string{"digest", "pid"} {
		if ours := s.ours[fmt.Sprint(params[name])]; ours != "" {
			params[name] = ours
		}
	}
	if params["password"] == "MASKED" {
		params["password"] = secret
	}
	file := qcow2(64 << 20)
	if source, ok := params["url"].(string); ok {
		params["url"] = s.files + source[strings.LastIndex(source, "/"):]
	}
	if m := uploaded.FindStringSubmatch(fmt.Sprint(params["filename"])); m != nil {
		size, _ := strconv.Atoi(m[2])
		upload = s.content(m[1], size)
		params["filename"], file = m[1], upload
	}
	if params["checksum"] != nil && params["checksum"] != wrongChecksum {
		params["checksum"] = fmt.Sprintf("%x", sha256.Sum256(file))
	}
	return strings.Join(parts, "/"), params, upload
}

func (s *stage) request(x exchange) *http.Request {
	path, params, upload := s.translate(x)
	form := url.Values{}
	for name, value := range params {
		form.Set(name, fmt.Sprint(value))
	}
	var body bytes.Buffer
	kind := "application/json"
	switch {
	case x.Method == http.MethodGet || x.Method == http.MethodDelete:
		path += "?" + form.Encode()
	case upload != nil:
		parts := multipart.NewWriter(&body)
		for _, name := range []string{"content", "checksum-algorithm", "checksum"} {
			if form.Has(name) {
				check(s.t, parts.WriteField(name, form.Get(name)))
			}
		}
		file, _ := parts.CreateFormFile("filename", form.Get("filename"))
		_, _ = file.Write(upload)
		check(s.t, parts.Close())
		kind = parts.FormDataContentType()
	case x.Encoding == "form":
		body.WriteString(form.Encode())
		kind = "application/x-www-form-urlencoded"
	default:
		check(s.t, json.NewEncoder(&body).Encode(params))
	}
	r, err := http.NewRequestWithContext(s.t.Context(), x.Method, s.URL+"/api2/json"+path, &body)
	check(s.t, err)
	r.Header.Set("Content-Type", kind)
	return r
}

func (s *stage) authorize(x exchange, r *http.Request) {
	switch {
	case x.Auth == "none":
	case x.Auth == "":
		r.Header.Set("Authorization", "PVEAPIToken="+s.Token)
	case x.Auth == "cookie":
		r.Header.Set("Cookie", fmt.Sprint("PVEAuthCookie=", s.login.data("ticket")))
		if x.id != "01:11" {
			r.Header.Set("CSRFPreventionToken", fmt.Sprint(s.login.data("CSRFPreventionToken")))
		}
	case x.id == "01:4":
		r.Header.Set("Authorization", "PVEAPIToken="+x.Auth+"=wrong")
	default:
		r.Header.Set("Authorization", "PVEAPIToken="+x.Auth+"="+secret)
	}
}

func (s *stage) send(x exchange) answer {
	r := s.request(x)
	s.authorize(x, r)
	response, err := s.client.Do(r)
	check(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(s.t, err)
	got := answer{Status: response.StatusCode, Reason: response.Status[4:], Body: ""}
	if len(body) > 0 {
		check(s.t, json.Unmarshal(body, &got.Body))
	}
	if upid, ok := x.field("data").(string); ok {
		s.ours[upid], _ = got.field("data").(string)
	}
	for _, name := range []string{"digest", "pid"} {
		if theirs := x.data(name); theirs != nil {
			s.ours[fmt.Sprint(theirs)] = fmt.Sprint(got.data(name))
		}
	}
	if got.data("ticket") != nil {
		s.login = got
	}
	return got
}
