package pve

import (
	"encoding/base64"
	"errors"
	"path"
	"strings"
	"time"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/guest"
)

const maxFileRead = guest.MaxFileRead

// agent pings the guest, which holds a worker for three seconds if it is not up, and then runs a command.
func (k *call) agent(command string, run func(guest.Agent) error) error {
	v, err := k.findVM()
	switch {
	case err != nil:
		return err
	case !v.hasAgent():
		return fail("No QEMU guest agent configured")
	case !v.running():
		return fail("VM %d is not running", v.id)
	}
	machine := v.machine
	asked := time.Now()
	k.unlocked(func() { _, err = machine.Query("ping") })
	if err != nil {
		k.pause(agentTimeout - time.Since(asked))
		return fail("QEMU guest agent is not running")
	}
	k.unlocked(func() { err = run(machine) })
	switch {
	case err == nil:
		return nil
	case errors.Is(err, guest.ErrNoProgram):
		k.pause(5 * time.Second)
		return bare(596, "Broken pipe")
	case errors.Is(err, guest.ErrTimeout), errors.Is(err, guest.ErrNoAgent):
		return fail("VM %d qga command 'guest-%s' failed - got timeout", v.id, command)
	}
	return fail("Agent error: %v", err)
}

func (k *call) agentQuery() (any, error) {
	command := path.Base(k.route.Path)
	var result any
	err := k.agent(command, func(a guest.Agent) (err error) {
		result, err = a.Query(command)
		return err
	})
	return object{"result": result}, err
}

// latin1 turns each byte into a character, which is how Proxmox returns a guest's output.
func latin1(raw []byte) string {
	runes := make([]rune, len(raw))
	for i, b := range raw {
		runes[i] = rune(b)
	}
	return string(runes)
}

func (k *call) agentFileRead() (any, error) {
	var content []byte
	err := k.agent("file-open", func(a guest.Agent) (err error) {
		content, err = a.ReadFile(k.p["file"])
		return err
	})
	o := object{}
	content = content[min(k.number("offset", 0), len(content)):]
	if limit := k.number("count", maxFileRead); len(content) > limit {
		content, o["truncated"] = content[:limit], 1
	}
	o["bytes-read"] = len(content)
	o["content"] = latin1(content)
	if k.p["decode"] == "0" {
		o["content"] = base64.StdEncoding.EncodeToString(content)
	}
	return o, err
}

func (k *call) agentExec() (any, error) {
	var pid int
	err := k.agent("exec", func(a guest.Agent) (err error) {
		pid, err = a.Exec(strings.Split(k.p["command"], "\x00"), k.p["input-data"])
		return err
	})
	return object{"pid": pid}, err
}

func (k *call) agentExecStatus() (any, error) {
	var status guest.ExecStatus
	err := k.agent("exec-status", func(a guest.Agent) (err error) {
		status, err = a.ExecStatus(k.number("pid", 0))
		return err
	})
	if !status.Exited {
		return object{"exited": 0}, err
	}
	o := object{"exited": 1, "exitcode": status.Code}
	for stream, output := range map[string][]byte{"out": status.Out, "err": status.Err} {
		if len(output) > 0 {
			o[stream+"-data"] = latin1(output)
			o[stream+"-truncated"] = 0
		}
	}
	return o, err
}
