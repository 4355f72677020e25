package main

import (
	"os"
	"testing"
)

func TestTheCallerDecidesTheMode(t *testing.T) {
	piped, err := os.Open("go.mod")
	if err != nil {
		t.Fatal(err)
	}
	defer piped.Close()
	terminal, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	t.Chdir(t.TempDir())
	for _, name := range []string{"go.mod", "status", "help", "--version"} {
		if err := os.WriteFile(name, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}

	for _, c := range []struct {
		args  []string
		stdin *os.File
		want  mode
	}{
		{nil, terminal, commandMode},
		{nil, piped, moduleMode},
		{[]string{"module", "info"}, terminal, moduleMode},
		{[]string{"go.mod"}, terminal, fileMode},
		{[]string{"."}, terminal, commandMode},
		{[]string{"status"}, terminal, commandMode},
		{[]string{"help"}, piped, commandMode},
		{[]string{"--version"}, piped, commandMode},
		{[]string{"plan", "go.mod"}, piped, commandMode},
		{[]string{"describe"}, piped, packerMode},
		{[]string{"start", "builder", "proxmox"}, piped, packerMode},
		{[]string{"lab", "--hosts", "2"}, terminal, labMode},
	} {
		if got := modeOf(c.args, c.stdin); got != c.want {
			t.Errorf("%q with %s: mode %d, want %d", c.args, c.stdin.Name(), got, c.want)
		}
	}
}
