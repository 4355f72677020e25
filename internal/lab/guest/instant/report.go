package instant

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/guest"
)

// report returns cloud-init's status.json and, once it has finished, result.json.
func (m *machine) report(b Behaviour) (status, result string) {
	errs := m.allErrors(b)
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
	stage["recoverable_errors"] = m.recoverableErrors(b)
	return versioned(v1), versioned(map[string]any{"datasource": m.datasource, "errors": errs})
}

func (m *machine) allWarnings(b Behaviour) []string {
	if b.Degraded {
		return append([]string{"cloud-config failed schema validation! You may run 'sudo cloud-init schema --system' to check the details."}, m.warnings...)
	}
	return m.warnings
}

func (m *machine) allErrors(b Behaviour) []string {
	errs := append([]string{}, m.errors...)
	if b.Fails {
		errs = append(errs, "('scripts_per_boot', RuntimeError('Runparts: 1 failures (prepare) in 1 attempted commands'))")
	}
	return errs
}

// recoverableErrors are what makes cloud-init call itself degraded, by log level.
func (m *machine) recoverableErrors(b Behaviour) map[string][]string {
	byLevel := map[string][]string{"WARNING": m.allWarnings(b), "DEPRECATED": m.deprecations}
	maps.DeleteFunc(byLevel, func(_ string, messages []string) bool { return len(messages) == 0 })
	return byLevel
}

// outputLog is /var/log/cloud-init-output.log.
func (m *machine) outputLog(b Behaviour) string {
	const banner = "Cloud-init v. 25.1.4 "
	log := banner + "running 'modules:final'. Up 5.50 seconds.\n" + string(m.output)
	if b.Fails {
		log += "/var/lib/cloud/scripts/per-boot/prepare: 2: prepare-image: not found\n"
	}
	for _, warning := range m.allWarnings(b) {
		log += "log_util.py[WARNING]: " + warning + "\n"
	}
	if !b.NeverFinishes {
		log += banner + "finished. Datasource " + m.datasource + ".  Up 6.25 seconds\n"
	}
	return log
}

func versioned(v1 map[string]any) string {
	out, _ := json.MarshalIndent(map[string]any{"v1": v1}, "", " ")
	return string(out) + "\n"
}

func (m *machine) cloudInitStatus(args []string) guest.ExecStatus {
	b := m.behaviour()
	status := guest.ExecStatus{Exited: true}
	state, extended := "done", "done"
	errs := m.allErrors(b)
	recoverable := m.recoverableErrors(b)
	switch {
	case b.NeverFinishes:
		state = "running"
		extended = "running"
		status.Exited = !slices.Contains(args, "--wait")
	case len(errs) > 0:
		state = "error"
		extended = "error - done"
		status.Code = 1
	case len(recoverable) > 0:
		extended, status.Code = "degraded done", 2
	}
	status.Out = []byte("status: " + state + "\n")
	if strings.Contains(strings.Join(args, " "), "json") {
		status.Out, _ = json.Marshal(map[string]any{
			"status": state, "extended_status": extended, "detail": m.datasource,
			"errors": errs, "recoverable_errors": recoverable,
		})
	}
	return status
}
