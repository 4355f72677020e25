package cloudinit

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"net/textproto"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

const (
	cloudConfigHeader = "#cloud-config"
	cloudConfigType   = "text/cloud-config"
	// joinLists makes cloud-init combine a part with the earlier ones as merge does.
	joinLists = "list(append)+dict(no_replace,recurse_list)+str()"
)

// formats are the first lines by which cloud-init tells what a text is. Longer ones come first.
var formats = [][2]string{
	{"#cloud-config-archive", "text/cloud-config-archive"},
	{"#cloud-config-jsonp", "text/cloud-config-jsonp"},
	{cloudConfigHeader, cloudConfigType},
	{"#cloud-boothook", "text/cloud-boothook"},
	{"#include-once", "text/x-include-once-url"},
	{"#include", "text/x-include-url"},
	{"#part-handler", "text/part-handler"},
	{"## template: jinja", "text/jinja2"},
	{"#!", "text/x-shellscript"},
}

func formatOf(text string) string {
	text = strings.TrimSpace(text)
	start := strings.ToLower(text[:min(len(text), 32)])
	for _, f := range formats {
		if strings.HasPrefix(start, f[0]) {
			return f[1]
		}
	}
	return ""
}

// payload is the user's own user-data or vendor-data.
type payload struct {
	text  string
	parts []*part
	mime  bool
}

type part struct {
	header textproto.MIMEHeader
	body   string
	// config is the parsed body of a cloud-config. It is written in the body's place once edited.
	config *yaml.Node
	edited bool
}

func parsePayload(text string) (*payload, error) {
	p := &payload{text: strings.TrimLeft(text, " \t\n")}
	if p.text == "" {
		return p, nil
	}
	if format := formatOf(text); format != "" {
		return p, p.add(textproto.MIMEHeader{"Content-Type": {format}}, text)
	}
	message, err := mail.ReadMessage(strings.NewReader(p.text))
	if err != nil || message.Header.Get("Content-Type") == "" {
		return nil, spec.Fault{Line: 1, Problem: "cloud-init would ignore this text", Remedy: "start it with #cloud-config, #! or a MIME header; give the file's text, not its name"}
	}
	if message.Header.Get("MIME-Version") == "" {
		p.text = "MIME-Version: 1.0\n" + p.text // cloud-init looks for it
	}
	p.mime = true
	return p, p.addEntity(textproto.MIMEHeader(message.Header), message.Body, 0)
}

// addEntity adds the leaves of a MIME entity.
func (p *payload) addEntity(header textproto.MIMEHeader, body io.Reader, depth int) error {
	kind, params, _ := mime.ParseMediaType(header.Get("Content-Type"))
	if !strings.HasPrefix(kind, "multipart/") {
		if strings.EqualFold(header.Get("Content-Transfer-Encoding"), "base64") {
			body = base64.NewDecoder(base64.StdEncoding, body)
		}
		text, err := io.ReadAll(body)
		if err == nil {
			err = p.add(header, string(text))
		}
		if err != nil {
			fault := at("", err)
			fault.Problem = fmt.Sprintf("part %d: %s", len(p.parts)+1, spec.Fault{Line: fault.Line, Problem: fault.Problem})
			fault.Line = 0
			return fault
		}
		return nil
	}
	if depth > 8 {
		return errors.New("its parts nest deeper than the limit of 8")
	}
	for reader := multipart.NewReader(body, params["boundary"]); ; {
		next, err := reader.NextPart()
		if err == io.EOF { // a wrapped EOF is a multipart that was cut short
			return nil
		}
		if err != nil {
			return spec.Fault{Problem: "the multipart cannot be read", Remedy: "check its boundary lines and the parts' headers"}
		}
		if err := p.addEntity(next.Header, next, depth+1); err != nil {
			return err
		}
	}
}

func (p *payload) add(header textproto.MIMEHeader, body string) error {
	next := &part{header: header, body: body}
	kind, _, _ := mime.ParseMediaType(header.Get("Content-Type"))
	if kind == "" || kind == "text/plain" || kind == cloudConfigType {
		kind = cmp.Or(formatOf(body), kind)
	}
	if kind == cloudConfigType {
		var err error
		if next.config, err = parseMapping(body); err != nil {
			return err
		}
		for _, key := range []string{"bootcmd", "runcmd", "write_files"} {
			if n := get(next.config, key); n != nil && n.Kind != yaml.SequenceNode {
				return spec.Fault{Line: n.Line, Problem: key + " is not a list", Remedy: "start each entry with '- '"}
			}
		}
	}
	if !p.mime {
		next.body = p.text // a script must start with its #!
	}
	p.parts = append(p.parts, next)
	return nil
}

// get is a key's value in the last cloud-config that has it.
func (p *payload) get(key string) *yaml.Node {
	for _, part := range slices.Backward(p.parts) {
		if n := get(part.config, key); n != nil {
			return n
		}
	}
	return nil
}

// with writes the payload with our cloud-config added: as one document if theirs is one, and as
// a multipart otherwise. With nothing to add or edit, it is their text.
func (p *payload) with(ours *yaml.Node) ([]byte, error) {
	switch {
	case len(ours.Content) == 0 && !slices.ContainsFunc(p.parts, func(p *part) bool { return p.edited }):
		if p.text == "" {
			return nil, nil
		}
		return []byte(p.text), nil
	case len(p.parts) == 0:
		return encode(cloudConfigHeader+"\n", ours)
	case !p.mime && p.parts[0].config != nil:
		merge(p.parts[0].config, ours)
		return encode(cloudConfigHeader+"\n", p.parts[0].config)
	}
	parts := p.parts
	if len(ours.Content) > 0 {
		header := textproto.MIMEHeader{"Content-Type": {cloudConfigType}, "Merge-Type": {joinLists}}
		parts = append(parts, &part{header: header, config: ours, edited: true})
	}
	var out bytes.Buffer
	w := multipart.NewWriter(&out)
	sum := sha256.New() // no text can hold its own digest
	for _, part := range parts {
		if part.edited {
			body, err := encode(cloudConfigHeader+"\n", part.config)
			if err != nil {
				return nil, err
			}
			part.body = string(body)
		}
		sum.Write([]byte(part.body))
	}
	err := w.SetBoundary(fmt.Sprintf("drover-%.16x", sum.Sum(nil)))
	out.WriteString("Content-Type: multipart/mixed; boundary=\"" + w.Boundary() + "\"\r\nMIME-Version: 1.0\r\n\r\n")
	for _, part := range parts {
		err = errors.Join(err, part.write(w))
	}
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

func (p *part) write(w *multipart.Writer) error {
	body := p.body
	p.header.Del("Content-Transfer-Encoding")
	// cloud-init garbles a part that is not ASCII unless it is encoded.
	if strings.ContainsFunc(body, func(r rune) bool { return r > '~' || r == '\r' || r == 0 }) {
		p.header.Set("Content-Transfer-Encoding", "base64")
		var lines []string
		for chunk := range slices.Chunk([]byte(body), 57) {
			lines = append(lines, base64.StdEncoding.EncodeToString(chunk))
		}
		body = strings.Join(lines, "\n")
	}
	out, err := w.CreatePart(p.header)
	if err == nil {
		_, err = io.WriteString(out, body)
	}
	return err
}
