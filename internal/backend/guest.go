package backend

import (
	"errors"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/drover-infra/packer-plugin-drover/internal/cloudinit"
)

// Why a file in a guest could not be read.
var (
	ErrNoFile     = errors.New("the guest has no such file")
	ErrUnreadable = errors.New("files in the guest may not be read")
)

// statusFile is under /run, so it never tells of an earlier boot.
const statusFile = "/run/cloud-init/status.json"

// Inspect learns how cloud-init went, and the host keys, by reading files in a guest.
func Inspect(read func(file string) (string, error)) (Guest, error) {
	text, err := read(statusFile)
	switch {
	case errors.Is(err, ErrNoFile):
		return Guest{Waiting: "cloud-init to start (is it installed and enabled in the template?)"}, nil
	case errors.Is(err, ErrUnreadable):
		return Guest{Unsure: true, Warnings: []string{"the guest lets no file be read, so all that is known is that it has an address"}}, nil
	case err != nil:
		return Guest{}, err
	}
	status, parseErr := cloudinit.ParseStatus([]byte(text))
	if parseErr != nil {
		return Guest{Waiting: "cloud-init to write its status (" + parseErr.Error() + ")"}, nil
	}
	if !status.Done {
		return Guest{Waiting: strings.TrimSuffix("cloud-init to finish, at stage "+status.Stage, ", at stage "), InCloudInit: true}, nil
	}
	guest := Guest{Errors: status.Errors}
	if len(status.Degraded) > 0 {
		guest.Warnings = []string{"cloud-init is degraded: " + strings.Join(status.Degraded, "; ")}
	}
	for _, kind := range []string{"ed25519", "ecdsa", "rsa"} {
		text, err := read("/etc/ssh/ssh_host_" + kind + "_key.pub")
		if err != nil && !errors.Is(err, ErrNoFile) && !errors.Is(err, ErrUnreadable) {
			return Guest{}, err
		}
		// Parsed and written again, so that a guest cannot slip other text into a known_hosts file.
		if key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(text)); err == nil {
			guest.HostKeys = append(guest.HostKeys, strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key))))
		}
	}
	return guest, nil
}
