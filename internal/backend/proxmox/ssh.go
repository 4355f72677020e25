package proxmox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/pkg/sftp"
	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// sshPatience bounds a login, and each silence after it while a reply is due.
const sshPatience = 30 * time.Second

// sshPool holds one SFTP session for each host.
type sshPool struct {
	mu       sync.Mutex
	sessions map[string]*sftp.Client
	conns    []net.Conn
}

func (p *sshPool) close() {
	for _, conn := range p.conns {
		_ = conn.Close()
	}
}

func (b *Backend) sftp(ctx context.Context, host string) (*sftp.Client, error) {
	p := &b.ssh
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sessions[host] != nil {
		return p.sessions[host], nil
	}
	login := &spec.SSH{}
	if block := b.deployment.Proxmox; block != nil && block.SSH != nil {
		login = block.SSH
	}
	address := b.sshAddress(ctx, host, login)
	session, err := p.connect(ctx, address, login)
	if err != nil {
		return nil, fmt.Errorf("log in to %s (%s) over SSH as %s: %w", host, address, cmp.Or(login.User, "root"), err)
	}
	if p.sessions == nil {
		p.sessions = map[string]*sftp.Client{}
	}
	p.sessions[host] = session
	return session, nil
}

// sshAddress is the declared address, or the one that the cluster reports, or else the host's name.
func (b *Backend) sshAddress(ctx context.Context, host string, login *spec.SSH) string {
	address := login.Addresses[host]
	if address == "" {
		reported, _ := b.api.HostAddresses(ctx) // it needs an optional privilege
		address = reported[host]
	}
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(cmp.Or(address, host), strconv.Itoa(cmp.Or(login.Port, 22)))
}

func (p *sshPool) connect(ctx context.Context, address string, login *spec.SSH) (*sftp.Client, error) {
	signers, err := p.signers(ctx, login)
	if err != nil {
		return nil, err
	}
	config := &ssh.ClientConfig{User: cmp.Or(login.User, "root"), Auth: []ssh.AuthMethod{ssh.PublicKeys(signers...)}}
	if err := trustHost(config, address, login); err != nil {
		return nil, err
	}
	conn, err := (&net.Dialer{Timeout: sshPatience}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	p.conns = append(p.conns, conn)
	link, channels, requests, err := ssh.NewClientConn(deadlineConn{conn}, address, config)
	if err != nil {
		return nil, err
	}
	client := ssh.NewClient(link, channels, requests)
	go func() {
		// The replies keep the connection's deadline moving while no file is sent.
		for {
			if _, _, err := client.SendRequest("keepalive@openssh.com", true, nil); err != nil {
				return
			}
			time.Sleep(sshPatience / 3)
		}
	}()
	return sftp.NewClient(client)
}

// deadlineConn is a connection that fails when its peer falls silent.
type deadlineConn struct{ net.Conn }

func (c deadlineConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(sshPatience))
	return c.Conn.Read(p)
}

func (p *sshPool) signers(ctx context.Context, login *spec.SSH) (signers []ssh.Signer, err error) {
	key := []byte(login.PrivateKey)
	if len(key) == 0 && login.PrivateKeyFile != "" {
		key, err = spec.ReadFile(inHome(login.PrivateKeyFile))
		if err != nil {
			return nil, err
		}
	}
	if len(key) > 0 {
		signer, err := ssh.ParsePrivateKey(key)
		if err != nil {
			return nil, fmt.Errorf("the private key cannot be used (load one with a passphrase into the agent): %w", err)
		}
		signers = append(signers, signer)
	}
	if socket := os.Getenv("SSH_AUTH_SOCK"); socket != "" && !spec.Off(login.Agent) {
		if conn, err := new(net.Dialer).DialContext(ctx, "unix", socket); err == nil {
			p.conns = append(p.conns, conn)
			more, _ := agent.NewClient(conn).Signers() // an agent that fails offers no key
			signers = append(signers, more...)
		}
	}
	if len(signers) == 0 {
		return nil, errors.New("there is no key: give private_key_file, or load one into the SSH agent")
	}
	return signers, nil
}

// trustHost accepts only the keys that the user knows, and asks the host for one of their types.
func trustHost(config *ssh.ClientConfig, address string, login *spec.SSH) error {
	if len(login.HostKeys) == 0 {
		known, err := knownhosts.NewDB(inHome(cmp.Or(login.KnownHosts, "~/.ssh/known_hosts")))
		if err != nil {
			return fmt.Errorf("host keys cannot be verified; give known_hosts or host_keys: %w", err)
		}
		config.HostKeyCallback = known.HostKeyCallback()
		config.HostKeyAlgorithms = known.HostKeyAlgorithms(address)
		return nil
	}
	var keys []ssh.PublicKey
	for _, line := range login.HostKeys {
		key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line))
		if err != nil {
			return err
		}
		keys = append(keys, key)
		if key.Type() == ssh.KeyAlgoRSA {
			config.HostKeyAlgorithms = append(config.HostKeyAlgorithms, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
		} else {
			config.HostKeyAlgorithms = append(config.HostKeyAlgorithms, key.Type())
		}
	}
	config.HostKeyCallback = func(_ string, _ net.Addr, got ssh.PublicKey) error {
		if !slices.ContainsFunc(keys, func(key ssh.PublicKey) bool { return bytes.Equal(key.Marshal(), got.Marshal()) }) {
			return fmt.Errorf("its host key %s is not among host_keys", ssh.FingerprintSHA256(got))
		}
		return nil
	}
	return nil
}

func inHome(name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		home, _ := os.UserHomeDir() // without one, the read fails and names the file
		return filepath.Join(home, rest)
	}
	return name
}
