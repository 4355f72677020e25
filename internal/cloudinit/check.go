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
	checkData := memo(func(text string) error {
		_, err := parsePayload(clean(text))
		return err
	})
	checkMeta := memo(func(text string) error {
		_, err := parseMapping(clean(text))
		return err
	})
	checkNetwork := memo(func(text string) error { return checkNetworkConfig(clean(text)) })
	anyText := func(string) error { return nil }

	var faults spec.Faults
	for _, n := range nodes {
		check := func(s source, checkPlain func(string) error) {
			if err := s.check(n.CloudInit.Vars, checkPlain); err != nil {
				faults.Join(at(n.Path(s.field), err))
			}
		}
		sources := sourcesOf(n)
		if n.CloudInit.Raw() {
			check(sources.user, anyText)
			check(sources.vendor, anyText)
			faults.Join(checkRaw(n)...)
		} else {
			check(sources.user, checkData)
			check(sources.vendor, checkData)
		}
		check(sources.meta, checkMeta)
		check(sources.network, checkNetwork)
		for _, file := range sources.files {
			check(file, anyText)
		}
		faults.Join(checkPackages(n)...)
		faults.Join(checkMounts(n)...)
		if sources.network.text != "" {
			faults.Join(checkNoRoutes(n)...)
		}
		if len(faults) >= spec.MaxFaults {
			break
		}
	}
	return faults
}

func (s source) check(vars map[string]any, checkPlain func(string) error) error {
	switch {
	case s.text == "":
		return nil
	case s.twice:
		return spec.Fault{Problem: "it is given both as plain text and as a template", Remedy: "keep one of them"}
	case !utf8.ValidString(s.text):
		return spec.Fault{Problem: "it is not UTF-8 text", Remedy: "save it as UTF-8, uncompressed"}
	case s.templated:
		return parseTemplate(s.text).check(vars)
	}
	return checkPlain(s.text)
}

func checkPackages(n *spec.Node) spec.Faults {
	var faults spec.Faults
	for i, name := range n.CloudInit.Packages {
		if strings.HasPrefix(name, "-") {
			faults.Add(n.Path(fmt.Sprintf("cloud_init.packages[%d]", i)), "it would be read as an option", "give a package's name")
		}
	}
	return faults
}

// checkNoRoutes is for a node with a network-config of its own, which takes the place of ours.
func checkNoRoutes(n *spec.Node) spec.Faults {
	const problem, remedy = "your own network-config takes the place of the one that would carry it", "write it there"
	var faults spec.Faults
	for i, nic := range n.Networks {
		if len(nic.Routes) > 0 {
			faults.Add(n.Path(fmt.Sprintf("networks[%d].routes", i)), problem, remedy)
		}
		if nic.Metric != nil {
			faults.Add(n.Path(fmt.Sprintf("networks[%d].metric", i)), problem, remedy)
		}
	}
	return faults
}
