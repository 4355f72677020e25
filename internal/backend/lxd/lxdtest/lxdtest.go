//go:build e2e

package lxdtest

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/e2e"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/labtest"
)

// What the daemon has from the start. Image and Seeded have cloud-init, and Tiny only a shell.
// br0 is a plain bridge, with no DHCP, on 192.0.2.0/24.
const (
	Image   = "base"
	Seeded  = "seeded"
	Tiny    = "tiny"
	Pool    = "default"
	Gateway = "192.0.2.1"
	URL     = "https://127.0.0.1:8443"
)

// filesVariable is set only inside the namespaces, to the folder that setup.sh has filled.
const filesVariable = "DROVER_LXD_FILES"

// daemonDied is the exit code of tests that lost their daemon.
const daemonDied = 75

var unavailable string

// Main runs a package's tests inside the namespaces.
func Main(m *testing.M) int {
	flag.Parse()
	if os.Getenv(filesVariable) != "" {
		return m.Run()
	}
	if os.Geteuid() != 0 {
		unavailable = "an LXD daemon needs root"
	}
	for _, program := range []string{"lxc", "ip", "dnsmasq", "setfattr", "rsync", "unsquashfs", "busybox", "mmdebstrap", "qemu-img"} {
		if _, err := exec.LookPath(program); err != nil {
			unavailable = program + " is not installed: run .ci/tools demo test"
		}
	}
	if unavailable != "" {
		return m.Run()
	}
	if err := isolate(); err != nil {
		fmt.Fprintln(os.Stderr, "LXD tests:", err)
		return 1
	}
	return 0
}

// isolate does first what needs the network, and then runs this binary again.
func isolate() error {
	run := func(env []string, args ...string) *exec.Cmd {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Env = append(os.Environ(), env...)
		cmd.Stderr = os.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		return cmd
	}
	scripts := e2e.Path("internal", "backend", "lxd", "lxdtest")
	files, err := run(nil, "sh", filepath.Join(scripts, "setup.sh")).Output()
	if err == nil {
		err = run(nil, "go", "list", "-deps", e2e.Path()).Run() // it downloads what bin/drover is built from
	}
	if err != nil {
		return err
	}
	tests := func() error {
		inside := run([]string{filesVariable + "=" + strings.TrimSpace(string(files))}, slices.Concat([]string{"sh", filepath.Join(scripts, "isolate.sh")}, os.Args)...)
		inside.Stdout = os.Stdout
		return inside.Run()
	}
	// Under load the daemon can crash, as in canonical/lxd#14706. Only that earns a second try.
	err = tests()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == daemonDied {
		fmt.Fprintln(os.Stderr, "LXD tests: starting over with a new daemon")
		return tests()
	}
	return err
}

// Server is the daemon that a package's tests share.
type Server struct {
	// Files holds the images of setup.sh, and the apt repository serve/apt.
	Files  string
	Socket string
	// ConfigDir is an lxc configuration, with a trusted client.crt and the remote "station" at URL.
	ConfigDir  string
	ServerCert string
	// Env aims lxc at the daemon.
	Env []string

	project string
	t       testing.TB
}

// Start returns the daemon, which ends with the namespaces.
func Start(t testing.TB) *Server {
	t.Helper()
	if unavailable != "" {
		labtest.Missing(t, unavailable)
	}
	shared, err := start()
	if err != nil {
		t.Fatalf("starting LXD: %v", err)
	}
	s := *shared
	s.t = t
	return &s
}

// isolated makes sure that this process has no interfaces but those that isolate.sh gave it.
func isolated() error {
	interfaces, err := net.Interfaces()
	onlyOurBridge := len(interfaces) == 2 && interfaces[1].Name == "br0"
	if err == nil && (os.Getenv(filesVariable) == "" || !onlyOurBridge) {
		err = errors.New("this is not the tests' network namespace; call lxdtest.Main from TestMain")
	}
	return err
}

var start = sync.OnceValues(func() (*Server, error) {
	if err := isolated(); err != nil {
		return nil, err
	}
	s := newServer("/run/lxd", "/run/lxc-config") // in memory, and gone with the mount namespace
	if err := s.launch(); err != nil {
		return nil, err
	}
	for _, command := range [][]string{
		{"lxc", "config", "set", "images.compression_algorithm=none", "core.https_address=127.0.0.1:8443", "core.trust_password=first"},
		{"lxc", "remote", "add", "station", URL, "--accept-certificate", "--password", "first"},
		{"lxc", "config", "unset", "core.trust_password"},
		{"lxc", "storage", "create", Pool, "dir"},
		{"lxc", "profile", "device", "add", "default", "root", "disk", "path=/", "pool=" + Pool},
		{"lxc", "profile", "device", "add", "default", "eth0", "nic", "nictype=bridged", "parent=br0", "name=eth0"},
	} {
		if out, err := s.run(command[0], command[1:]...); err != nil {
			return nil, fmt.Errorf("%s: %w\n%s", command, err, out)
		}
	}
	for alias, file := range map[string]string{Image: "debian.tar", Seeded: "seeded.tar", Tiny: "tiny.tar"} {
		if err := s.importImage(file, alias); err != nil {
			return nil, fmt.Errorf("importing %s: %w", file, err)
		}
	}
	return s, nil
})

func newServer(dir, configDir string) *Server {
	return &Server{
		Files: os.Getenv(filesVariable), Socket: dir + "/unix.socket", ConfigDir: configDir, ServerCert: dir + "/server.crt",
		Env: []string{"LXD_DIR=" + dir, "LXD_CONF=" + configDir},
	}
}

func (s *Server) daemon() string { return filepath.Join(s.Files, "bin", "lxd") }

// launch starts the daemon, and waits until it answers.
func (s *Server) launch() error {
	logFile := filepath.Dir(s.Socket) + ".log"
	daemon := exec.Command(s.daemon(), "--logfile", logFile)
	daemon.Env = append(os.Environ(), s.Env...)
	var said bytes.Buffer
	daemon.Stderr, daemon.WaitDelay = &said, time.Second
	if err := daemon.Start(); err != nil {
		return err
	}
	go func() { // without this, a crash shows only as refused connections
		err := daemon.Wait()
		fmt.Fprintf(os.Stderr, "The LXD daemon ended: %v\n%s\n", err, &said)
		os.Exit(daemonDied)
	}()
	if out, err := s.run(s.daemon(), "waitready", "--timeout", "120"); err != nil {
		log, _ := os.ReadFile(logFile)
		return fmt.Errorf("waiting for the daemon: %w\n%s\n%s", err, out, log)
	}
	_, err := s.run("lxc", "config", "set", "images.auto_update_interval=0")
	return err
}

// commandTime bounds one command to the daemon.
const commandTime = 5 * time.Minute

func (s *Server) run(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTime)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), s.Env...)
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

// Try runs lxc, and returns what it printed.
func (s *Server) Try(args ...string) (string, error) {
	if s.project != "" {
		args = append([]string{"--project", s.project}, args...)
	}
	return s.run("lxc", args...)
}

// LXC runs lxc, which must succeed.
func (s *Server) LXC(args ...string) string {
	s.t.Helper()
	out, err := s.Try(args...)
	if err != nil {
		s.t.Fatalf("lxc %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return out
}

// Project makes a project that shares the default one's images and profiles, and aims LXC at it.
// Tests that use projects of their own, and addresses of their own, can run at the same time.
func (s *Server) Project(name string, options ...string) *Server {
	s.t.Helper()
	args := []string{"project", "create", name}
	for _, option := range append([]string{"features.images=false", "features.profiles=false"}, options...) {
		args = append(args, "-c", option)
	}
	s.LXC(args...)
	s.project = name
	return s
}

// Inventory lists the project's instances and custom volumes.
func (s *Server) Inventory() []string {
	s.t.Helper()
	return strings.Fields(s.LXC("list", "-f", "csv", "-c", "n") + " " + s.LXC("storage", "volume", "list", Pool, "type=custom", "-f", "csv", "-c", "n"))
}
