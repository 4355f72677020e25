package cloudinit

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Check finds what is wrong with the nodes' own files and templates, as far as that shows without
// an allocation. What a template renders to is checked by Render.
func Check(nodes []*spec.Node) spec.Faults {
	var faults spec.Faults
	data := memo(func(text string) error { _, err := parsePayload(clean(text)); return err })
	meta := memo(func(text string) error { _, err := parseMapping(clean(text)); return err })
	network := memo(func(text string) error { return checkNetworkConfig(clean(text)) })
	for _, n := range nodes {
		check := func(s source, plain func(string) error) {
			var err error
			switch {
			case s.text == "":
			case s.twice:
				err = spec.Fault{Problem: "it is given both as plain text and as a template", Remedy: "keep one of them"}
			case !utf8.ValidString(s.text):
				err = spec.Fault{Problem: "it is not UTF-8 text", Remedy: "save it as UTF-8, uncompressed"}
			case s.templated:
				err = parseTemplate(s.text).check(n.CloudInit.Vars)
			case plain != nil:
				err = plain(s.text)
			}
			if err != nil {
				faults.Join(at(n.Path(s.field), err))
			}
		}
		in := sourcesOf(n)
		check(in.user, data)
		check(in.vendor, data)
		check(in.meta, meta)
		check(in.network, network)
		for _, file := range in.files {
			check(file, nil)
		}
		for i, name := range n.CloudInit.Packages {
			if strings.HasPrefix(name, "-") {
				faults.Add(n.Path(fmt.Sprintf("cloud_init.packages[%d]", i)), "it would be read as an option", "give a package's name")
			}
		}
		if len(faults) >= spec.MaxFaults {
			break
		}
	}
	return faults
}
