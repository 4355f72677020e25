package labtest

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/proxy"
)

// Missing skips a test that lacks a tool. Where CI=true it fails the test, unless it is a short run, which needs no tools.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" && !testing.Short() {
		t.Fatal(what)
	}
	t.Skip(what)
}

// checkout is found at start-up, before any test changes its folder.
var checkout = func() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}()

// environment is kept too, as tests that change HOME still want the one cache.
var environment = os.Environ()

var buildImages = sync.OnceValues(func() ([]byte, error) {
	cmd := exec.Command(filepath.Join(checkout, "internal/lab/images.sh"))
	cmd.Env, cmd.Stderr = environment, os.Stderr
	return cmd.Output()
})

// Images returns the folder that images.sh fills, building it if it is not cached.
func Images(t testing.TB) string {
	t.Helper()
	for _, program := range []string{"mmdebstrap", "qemu-img", "qemu-system-x86_64"} {
		if _, err := exec.LookPath(program); err != nil {
			Missing(t, program+" is not installed: run .ci/tools demo")
		}
	}
	out, err := buildImages()
	if err != nil {
		t.Fatalf("building the guest images: %v", err)
	}
	return strings.TrimSpace(string(out))
}

// Dial connects to ADDRESS:PORT of a real guest, through the lab's proxy.
func (l *Lab) Dial(ctx context.Context, address string) (net.Conn, error) {
	dialer, err := proxy.SOCKS5("tcp", l.Proxy, nil, proxy.Direct)
	if err != nil {
		return nil, err
	}
	return dialer.(proxy.ContextDialer).DialContext(ctx, "tcp", address)
}

// showConsoles logs the end of each real guest's console if the test has failed.
func (l *Lab) showConsoles() {
	if !l.t.Failed() {
		return
	}
	logs, _ := filepath.Glob(filepath.Join(l.Dir, "guests", "*.log"))
	for _, path := range logs {
		console, _ := os.ReadFile(path)
		l.t.Logf("console %s ends:\n%s", filepath.Base(path), console[max(0, len(console)-3000):])
	}
}
