//go:build e2e

package cloudinit

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

// writer makes up the files that people write, in each shape that cloud-init takes.
type writer struct {
	*rand.Rand
	serial int
	jinja  bool
}

func (w *writer) pick(choices ...string) string { return choices[w.IntN(len(choices))] }

// word is new each time, so that a lost entry shows.
func (w *writer) word() string {
	w.serial++
	if w.jinja && w.IntN(3) == 0 {
		return fmt.Sprintf(`"w%d-{{ v1.local_hostname }}"`, w.serial)
	}
	return fmt.Sprint("w", w.serial)
}

func (w *writer) userSettings() string {
	keys := w.pick("ssh_authorized_keys", "ssh-authorized-keys") + ": " + w.pick("["+w.word()+"]", w.word(), "{k: "+w.word()+"}", "null")
	return w.pick(keys, keys, keys+", groups: "+w.pick("[adm]", `"adm, staff"`), "shell: /bin/sh")
}

func (w *writer) users() string {
	name := func() string { return w.pick("ops", "ci", "other", "debian") }
	switch w.IntN(6) {
	case 0:
		return fmt.Sprintf("users: {%s: {%s}, default: %s}\n", name(), w.userSettings(), w.pick("true", "false"))
	case 1:
		return "users: " + w.pick("ops, other", "default", "[]") + "\n"
	}
	text := "users:\n"
	for range 1 + w.IntN(3) {
		entry := fmt.Sprintf("{name: %s, %s}", name(), w.userSettings())
		text += "- " + w.pick(entry, entry, entry, "default", name(), "{"+w.userSettings()+"}") + "\n"
	}
	return text
}

func (w *writer) commands() string {
	entry := "  - " + w.word() + "\n"
	if w.jinja && w.IntN(4) == 0 {
		entry = "{% if v1.distro == 'alpine' %}\n" + entry + w.pick("", "{% else %}\n  - "+w.word()+"\n") + "{% endif %}\n"
	}
	return "runcmd:\n" + entry
}

func (w *writer) config() string {
	text := "#cloud-config\nfinal_message: done\n"
	for _, key := range []string{
		"packages: " + w.pick("["+w.word()+"]", "["+w.word()+"]", fmt.Sprint("lone", w.serial), "") + "\n",
		w.commands(),
		"write_files:\n- path: " + w.word() + "\n",
		"ntp: " + w.pick("{servers: ["+w.word()+"]}", "{enabled: true}") + "\n",
		"ssh_authorized_keys: [" + w.word() + "]\n",
		"password: " + w.word() + "\n",
		"user: " + w.pick("ops", "{name: ops, ssh_authorized_keys: ["+w.word()+"]}", "{ssh-authorized-keys: ["+w.word()+"]}") + "\n",
		w.users(),
	} {
		switch {
		case w.IntN(3) > 0:
		case w.jinja && w.IntN(5) == 0:
			text += "{% if v1.distro == '" + w.pick("debian", "alpine") + "' %}\n" + key + "{% endif %}\n"
		default:
			text += key
		}
	}
	return text
}

// part is a cloud-config, plain or under Jinja, or a script.
func (w *writer) part() string {
	w.jinja = w.IntN(3) == 0
	switch {
	case w.jinja:
		return "## template: jinja\n" + w.config()
	case w.IntN(6) == 0:
		return "#!/bin/sh\necho\n"
	}
	return w.config()
}

func (w *writer) payload() string {
	mergeHow := func(part string) string {
		if strings.HasPrefix(part, "#!") {
			return part
		}
		return part + w.pick("", "", "merge_how: "+joinLists+"\n", "merge_how: [{name: list, settings: [prepend]}, {name: dict, settings: [no_replace, recurse_list]}]\n", "merge_type: dict()\n")
	}
	switch w.IntN(6) {
	case 0:
		return ""
	case 1:
		return "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n--b\n\n" + w.part() + "--b\n\n" + mergeHow(w.part()) + "--b--\n"
	case 2:
		entries, _ := json.Marshal([]any{w.part(), map[string]string{"content": mergeHow(w.part())}})
		return "#cloud-config-archive\n" + string(entries)
	}
	return w.part()
}

// values gives Drover's side, and the facts that it asks for. "?" stands for the default user.
func (w *writer) values() (settings string, wants []string) {
	login := w.pick("", "", "ops", "debian")
	fields := []string{"user: '" + login + "'"}
	if login == "" {
		login = "?"
	}
	for _, value := range [][]string{
		{"ssh_keys: [KEY]", "key " + login + " " + key},
		{"users: [{name: ci, ssh_keys: [KEY], groups: [ours]}]", "key ci " + key, "group ci ours"},
		{"packages: [ours]", "package ours"},
		{"commands: [ours]", "command ours"},
		{"files: [{path: /ours, content: a}]", "file /ours"},
		{"ntp: [ours]", "ntp ours"},
	} {
		if w.IntN(2) == 0 {
			fields = append(fields, value[0])
			wants = append(wants, value[1:]...)
		}
	}
	return "count: 1\ncloud_init: {" + strings.Join(fields, ", ") + "}", wants
}

// losesNothingInAMerge holds the merge to cloud-init's own merger and user normaliser: all that their
// files do alone, and all that our values ask for, happens in the seed, unless the input is refused.
func (g guestRoot) losesNothingInAMerge(t *testing.T) {
	const tries = 400
	type files struct{ User, Vendor string }
	var seeds []files // theirs alone, then the seed
	var inputs []string
	var wants [][]string
	w := &writer{Rand: rand.New(rand.NewPCG(1, 2))}
	for range tries {
		theirs := files{w.payload(), w.payload()}
		settings, asked := w.values()
		all := members(t, settings, "user_data", theirs.User, "vendor_data", theirs.Vendor)
		options := Options{}
		options.Quirks.User = "debian"
		seed, err := NewRenderer(all).Render(all[0], options)
		if err == nil {
			seeds = append(seeds, theirs, files{string(seed.UserData), string(seed.VendorData)})
			inputs = append(inputs, settings)
			wants = append(wants, asked)
		}
	}
	t.Logf("%d of %d inputs were refused", tries-len(inputs), tries)
	if len(inputs) < tries*8/10 {
		t.Error("too many inputs were refused")
	}

	var outcomes [][]string
	g.python(t, "outcome.py", seeds, &outcomes)
	failures := 0
	for i, settings := range inputs {
		alone, got := outcomes[2*i], outcomes[2*i+1]
		for _, want := range slices.Concat(alone, wants[i]) {
			if !happens(want, got) && failures < 3 {
				failures++
				t.Errorf("%q is lost with\n%s\n--- user-data\n%s\n--- vendor-data\n%s\n--- the seed's user-data\n%s", want, settings, seeds[2*i].User, seeds[2*i].Vendor, seeds[2*i+1].User)
				break
			}
		}
	}
}

func happens(want string, facts []string) bool {
	switch {
	case strings.HasPrefix(want, "default user"): // a named login user takes its place, if nothing relies on it
		return true
	case strings.HasPrefix(want, "user"):
		return slices.Contains(facts, want) || slices.Contains(facts, "default "+want)
	}
	// Their `user` may rename the default user.
	return slices.Contains(facts, strings.Replace(want, "?", "debian", 1)) || slices.Contains(facts, strings.Replace(want, "?", "ops", 1))
}

// python runs a script of testdata in the guest's tree, on a JSON file, and decodes what it prints.
func (g guestRoot) python(t *testing.T, name string, input, output any) {
	t.Helper()
	script, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	text, err := json.Marshal(input)
	if err != nil {
		t.Fatal(err)
	}
	g.write(t, name, script)
	g.write(t, "input.json", text)
	out := g.must(t, "python3", "/"+name, "/input.json")
	if err := json.Unmarshal(out, output); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}
