//go:build e2e

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"
)

// SSHD is a real OpenSSH server on loopback, which lets in the account that runs the tests.
type SSHD struct {
	Port             int
	User             string
	Home             string // the sessions' HOME, which starts empty
	KeyFile, HostKey string
	KnownHosts       string
}

// StartSSHD runs a server until the test ends.
func (u *User) StartSSHD() SSHD {
	u.t.Helper()
	me, err := user.Current()
	must(u.t, err)
	return u.StartSSHDFor(me.Username)
}

// StartSSHDFor lets in another account, which must be able to read the working folder. Only root can do that.
func (u *User) StartSSHDFor(account string) SSHD {
	u.t.Helper()
	program, helpers := findSSHD(u.t)
	if os.Geteuid() == 0 {
		must(u.t, os.MkdirAll("/run/sshd", 0o755))
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(u.t, err)
	must(u.t, free.Close())

	s := SSHD{
		Port: free.Addr().(*net.TCPAddr).Port, User: account, Home: NewUser(u.t).Home,
		KeyFile: filepath.Join(u.Dir, "sshd_login"), HostKey: u.NewKey("sshd_host"),
	}
	u.NewKey("sshd_login")
	s.KnownHosts = u.Write("sshd_known_hosts", fmt.Sprintf("[127.0.0.1]:%d %s\n", s.Port, s.HostKey))
	config := u.Write("sshd_config", fmt.Sprintf(`ListenAddress 127.0.0.1:%d
HostKey %s/sshd_host
AuthorizedKeysFile %s.pub
AllowUsers %s
SetEnv HOME=%s
PidFile none
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
Subsystem sftp internal-sftp
%s`, s.Port, u.Dir, s.KeyFile, s.User, s.Home, helpers))

	cmd := u.Command(program, "-D", "-e", "-f", config)
	log, err := cmd.StderrPipe()
	must(u.t, err)
	must(u.t, cmd.Start())
	u.t.Cleanup(func() { _ = cmd.Wait() })
	if line, _ := bufio.NewReader(log).ReadString('\n'); !strings.Contains(line, "listening") {
		u.t.Fatalf("sshd did not start: %s", line)
	}
	go func() { _, _ = io.Copy(io.Discard, log) }()
	return s
}

// findSSHD returns the server's path, and lines for its configuration. Since OpenSSH 9.8 it runs helper
// programs, which a package that was only unpacked does not have in their usual place.
func findSSHD(t testing.TB) (program, config string) {
	t.Helper()
	Need(t, "sshd")
	program, err := exec.LookPath("sshd")
	must(t, err)
	program, err = filepath.EvalSymlinks(program)
	must(t, err)
	for option, name := range map[string]string{"SshdSessionPath": "sshd-session", "SshdAuthPath": "sshd-auth"} {
		helper := filepath.Join(filepath.Dir(program), "../lib/openssh", name)
		if _, err := os.Stat(helper); err == nil {
			config += option + " " + helper + "\n"
		}
	}
	return program, config
}
