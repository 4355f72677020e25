package instant

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"gopkg.in/yaml.v3"
)

func newSystem() *system {
	var id [16]byte
	_, _ = rand.Read(id[:])
	return &system{machineID: hex.EncodeToString(id[:]), files: map[string]string{"/etc/hostname": "localhost\n"}}
}

// boot does what cloud-init would. Most of that happens once per instance id,
// so a plain restart keeps the addresses and keys and forgets a failed runcmd.
func (m *machine) boot(sys *system, from seed) {
	var meta map[string]string
	_ = yaml.Unmarshal([]byte(from.files["meta-data"]), &meta)
	user, vendor := parseUserData(from.files["user-data"]), parseUserData(from.files["vendor-data"])
	config := vendor.config
	maps.Copy(config, user.config)
	m.warnings = append(vendor.warnings, user.warnings...)
	m.datasource = "DataSourceNoCloud [seed=" + from.device + "]"
	instance := cmp.Or(meta["instance-id"], "nocloud")
	if from.files == nil {
		m.datasource, instance = "DataSourceNone", "iid-datasource-none"
		m.warnings = append(m.warnings, "Used fallback datasource")
	}

	m.files = maps.Clone(sys.files)
	m.files["/etc/machine-id"] = sys.machineID + "\n"
	m.files["/var/lib/cloud/data/instance-id"] = instance + "\n"
	if name := cmp.Or(text(config["hostname"]), text(config["fqdn"]), meta["local-hostname"]); name != "" {
		short, _, _ := strings.Cut(name, ".")
		m.files["/etc/hostname"] = short + "\n"
	}
	if instance != sys.instanceID {
		sys.instanceID, sys.network = instance, from.files["network-config"]
		sys.newHostKeys()
		m.files["/var/lib/cloud/instance/user-data.txt"] = from.files["user-data"]
		m.writeFiles(config["write_files"])
		m.runScripts("scripts_vendor", vendor.scripts, nil)
		m.runScripts("scripts_user", user.scripts, config["runcmd"])
	}
	sys.files, m.keySeed = maps.Clone(m.files), sys.keySeed
	m.addresses = addresses(sys.network, m.spec.NICs, &m.driver.leases)
}

func text(value any) string {
	s, _ := value.(string)
	return s
}

func (m *machine) writeFiles(list any) {
	entries, _ := list.([]any)
	for _, entry := range entries {
		file, _ := entry.(map[string]any)
		path, content := text(file["path"]), decode(text(file["content"]), text(file["encoding"]))
		if file["append"] == true {
			content = m.files[path] + content
		}
		m.files[path] = content
	}
}

// runScripts runs one of cloud-init's script folders. runcmd becomes a single
// script, so only its last command counts unless one exits or sets -e.
func (m *machine) runScripts(module string, scripts []string, runcmd any) {
	var failed []string
	for i, script := range scripts {
		if m.shell(script, true).Code != 0 {
			failed = append(failed, fmt.Sprintf("part-%03d", i+1))
		}
	}
	total := len(scripts)
	if commands, _ := runcmd.([]any); len(commands) > 0 {
		script, err := shellify(commands)
		if err != nil {
			m.errors = append(m.errors, fmt.Sprintf("('runcmd', TypeError(%q))", err))
		} else if total++; m.shell(script, true).Code != 0 {
			failed = append(failed, "runcmd")
		}
	}
	if len(failed) > 0 {
		m.errors = append(m.errors, fmt.Sprintf("('%s', RuntimeError('Runparts: %d failures (%s) in %d attempted commands'))",
			module, len(failed), strings.Join(failed, ","), total))
		m.warnings = append(m.warnings, "Failed to run module "+module+" (scripts in /var/lib/cloud/instance/scripts)")
	}
}

func shellify(commands []any) (string, error) {
	var script strings.Builder
	for _, command := range commands {
		switch c := command.(type) {
		case nil:
		case string:
			script.WriteString(c)
		case []any:
			for _, word := range c {
				script.WriteString("'" + strings.ReplaceAll(fmt.Sprint(word), "'", `'\''`) + "' ")
			}
		default:
			return "", fmt.Errorf("Unable to shellify type '%T'. Expected list, string, tuple. Got: %v", c, c) //nolint:staticcheck // cloud-init's text
		}
		script.WriteString("\n")
	}
	return script.String(), nil
}

// report returns cloud-init's status.json and, once it has finished, result.json.
func (m *machine) report(b Behaviour) (status, result string) {
	errs := append([]string{}, m.errors...)
	v1 := map[string]any{"datasource": m.datasource, "stage": nil}
	var stage map[string]any
	for i, name := range []string{"init-local", "init", "modules-config", "modules-final"} {
		stage = map[string]any{
			"errors": []string{}, "recoverable_errors": map[string]any{}, "start": 2.5 + float64(i), "finished": 3.25 + float64(i),
		}
		v1[name] = stage
	}
	if b.NeverFinishes {
		v1["stage"], stage["finished"] = "modules-final", nil
		return versioned(v1), ""
	}
	stage["errors"] = errs
	if warnings := m.allWarnings(b); len(warnings) > 0 {
		stage["recoverable_errors"] = map[string]any{"WARNING": warnings}
	}
	return versioned(v1), versioned(map[string]any{"datasource": m.datasource, "errors": errs})
}

func (m *machine) allWarnings(b Behaviour) []string {
	if b.Degraded {
		return append([]string{"cloud-config failed schema validation! You may run 'sudo cloud-init schema --system' to check the details."}, m.warnings...)
	}
	return m.warnings
}

func versioned(v1 map[string]any) string {
	out, _ := json.MarshalIndent(map[string]any{"v1": v1}, "", " ")
	return string(out) + "\n"
}
