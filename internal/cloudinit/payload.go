package cloudinit

import (
	"cmp"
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

	cloudConfigType = "text/cloud-config"
	archiveType     = "text/cloud-config-archive"
	jinjaType       = "text/jinja2"
	scriptType      = "text/x-shellscript"
	boothookType    = "text/cloud-boothook"

	// maxNesting bounds parts within parts.
	maxNesting = 8
)

// formats are the first lines by which cloud-init tells what a text is. Longer ones come first.
var formats = []struct{ start, kind string }{
	{"#cloud-config-archive", archiveType},
	{"#cloud-config-jsonp", "text/cloud-config-jsonp"},
	{cloudConfigHeader, cloudConfigType},
	{"#cloud-boothook", boothookType},
	{"#include-once", "text/x-include-once-url"},
	{"#include", "text/x-include-url"},
	{"#part-handler", "text/part-handler"},
	{"## template: jinja", jinjaType},
	{"#!", scriptType},
}

// looseTypes are the types of part for which the first line decides.
var looseTypes = []string{"", "text/plain", "text/x-not-multipart", scriptType, cloudConfigType}

// opaqueTypes are the types of part that may bring any cloud-config, which only the guest can read.
var opaqueTypes = []string{
	"text/cloud-config-jsonp", "text/x-include-once-url", "text/x-include-url",
	"application/gzip", "application/gzip-compressed", "application/gzipped", "application/x-compress",
	"application/x-compressed", "application/x-gunzip", "application/x-gzip", "application/x-gzip-compressed",
}

func formatOf(text string) string {
	text = strings.TrimSpace(text)
	start := strings.ToLower(text[:min(len(text), 32)])
	for _, format := range formats {
		if strings.HasPrefix(start, format.start) {
			return format.kind
		}
	}
	return ""
}

// payload is the user's own user-data or vendor-data.
type payload struct {
	text  string
	parts []*part
	// bundled is set for a multipart or an archive.
	bundled bool
	// repeated are the YAML keys that stand twice in one mapping.
	repeated []spec.Fault
}

type part struct {
	header textproto.MIMEHeader
	body   string
	// config is the parsed body of a cloud-config. It is written in the body's place once edited.
	config *yaml.Node
	edited bool

	// static and dynamic are the keys of a Jinja part whose values are known, and unknown.
	static  *yaml.Node
	dynamic map[string]dynamicKey
	// opaque is set where the part may hold any key.
	opaque bool
}

// settings are the part's keys with known values. It is nil for a script.
func (p *part) settings() *yaml.Node { return cmp.Or(p.config, p.static) }

func parsePayload(text string) (*payload, error) {
	p := &payload{text: strings.TrimLeft(text, " \t\n")}
	if p.text == "" {
		return p, nil
	}
	if format := formatOf(text); format != "" {
		return p, p.add(textproto.MIMEHeader{"Content-Type": {format}}, text, 0)
	}
	message, err := mail.ReadMessage(strings.NewReader(p.text))
	if err != nil || message.Header.Get("Content-Type") == "" {
		return nil, spec.Fault{Line: 1, Problem: "cloud-init would ignore this text",
			Remedy: "start it with #cloud-config, #! or a MIME header; give the file's text, not its name; for a guest without cloud-init, set `user_data_format: raw`"}
	}
	if message.Header.Get("MIME-Version") == "" {
		p.text = "MIME-Version: 1.0\n" + p.text // cloud-init looks for it
	}
	p.bundled = true
	return p, p.addEntity(textproto.MIMEHeader(message.Header), message.Body, 0)
}

var errNested = fmt.Errorf("its parts nest deeper than the limit of %d", maxNesting)

// addEntity adds the leaves of a MIME entity.
func (p *payload) addEntity(header textproto.MIMEHeader, body io.Reader, depth int) error {
	kind, params, _ := mime.ParseMediaType(header.Get("Content-Type"))
	if !strings.HasPrefix(kind, "multipart/") {
		if strings.EqualFold(header.Get("Content-Transfer-Encoding"), "base64") {
			body = base64.NewDecoder(base64.StdEncoding, body)
		}
		text, err := io.ReadAll(body)
		if err == nil {
			err = p.add(header, string(text), depth)
		}
		return p.inPart(err)
	}
	if depth > maxNesting {
		return errNested
	}
	reader := multipart.NewReader(body, params["boundary"])
	for {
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

// inPart says that a fault's line is one of the part that is being read.
func (p *payload) inPart(err error) error {
	if err == nil {
		return nil
	}
	fault := at("", err)
	fault.Problem = fmt.Sprintf("part %d: %s", len(p.parts)+1, spec.Fault{Line: fault.Line, Problem: fault.Problem})
	fault.Line = 0
	return fault
}

func (p *payload) add(header textproto.MIMEHeader, body string, depth int) error {
	next := &part{header: header, body: body}
	kind, _, _ := mime.ParseMediaType(header.Get("Content-Type"))
	if slices.Contains(looseTypes, kind) {
		kind = cmp.Or(formatOf(body), kind)
	}
	switch kind {
	case archiveType:
		return p.addArchive(body, depth+1)
	case jinjaType:
		next.readJinja()
	case cloudConfigType:
		if err := p.readConfig(next); err != nil {
			return err
		}
	default:
		next.opaque = slices.Contains(opaqueTypes, kind)
	}
	if !p.bundled {
		next.body = p.text // a script must start with its #!
	}
	p.parts = append(p.parts, next)
	return nil
}

func (p *payload) readConfig(next *part) error {
	doc, err := parseDocument(next.body)
	if err != nil {
		return err
	}
	next.config, err = doc.mapping()
	if err != nil {
		return err
	}
	for _, key := range []string{"bootcmd", "runcmd", "write_files"} {
		if n := get(next.config, key); n != nil && n.Kind != yaml.SequenceNode {
			return spec.Fault{Line: n.Line, Problem: key + " is not a list", Remedy: "start each entry with '- '"}
		}
	}
	for _, repeated := range doc.repeated {
		if p.bundled {
			repeated = at("", p.inPart(repeated))
		}
		p.repeated = append(p.repeated, repeated)
	}
	return nil
}

// addArchive adds each entry of a #cloud-config-archive as the part that cloud-init makes of it.
func (p *payload) addArchive(text string, depth int) error {
	if depth > maxNesting {
		return errNested
	}
	p.bundled = true
	doc, err := parseDocument(text)
	if err != nil || doc.root == nil {
		return err
	}
	if doc.root.Kind != yaml.SequenceNode {
		return spec.Fault{Line: doc.root.Line, Problem: "an archive is a list of parts", Remedy: "start each with '- content:'"}
	}
	for _, entry := range doc.root.Content {
		header, content, err := archiveEntry(entry)
		if err == nil {
			err = p.add(header, content, depth)
		}
		if err != nil {
			return p.inPart(err)
		}
	}
	return nil
}

func archiveEntry(entry *yaml.Node) (textproto.MIMEHeader, string, error) {
	if entry.Kind != yaml.MappingNode {
		entry = mapping("content", entry)
	}
	var content string
	if given := get(entry, "content"); given != nil && given.Decode(&content) != nil {
		return nil, "", errors.New("its content is not text")
	}
	header := textproto.MIMEHeader{"Content-Type": {cmp.Or(formatOf(content), cloudConfigType)}}
	for pair := range slices.Chunk(entry.Content, 2) {
		name := pair[0].Value
		text := strings.Join(strings.Fields(pair[1].Value), " ")
		switch {
		case name == "content" || text == "":
		case name == "type":
			header.Set("Content-Type", text)
		case name == "filename":
			header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": text}))
		case plainText.MatchString(name):
			header.Set(name, text)
		}
	}
	return header, content, nil
}
