package backend

import (
	"context"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// Doctor is a Backend that can tell how its platform is set up, and which commands would mend it.
// `drover doctor` checks the connection and the deployment's own faults for every Backend.
type Doctor interface {
	// Diagnose writes nothing. It is given the faults that a plan found, to say how to mend those it knows.
	Diagnose(ctx context.Context, faults spec.Faults) ([]Finding, error)
}

// Verdict says how much a Finding matters.
type Verdict string

// Only Broken makes `drover doctor` fail.
const (
	Fine    Verdict = "ok"
	Limited Verdict = "warning"
	Broken  Verdict = "error"
)

// Finding is the outcome of one check.
type Finding struct {
	// Topic is one word, such as "version" or "storage".
	Topic   string  `json:"topic"`
	Verdict Verdict `json:"verdict"`
	Text    string  `json:"text"`
	// Fix holds shell lines for the platform's administrator.
	Fix []string `json:"fix,omitempty"`
}
