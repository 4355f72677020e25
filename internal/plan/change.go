// Package plan turns what is wanted and what exists into changes. It makes no call and no write.
package plan

import (
	"github.com/drover-infra/packer-plugin-drover/internal/backend"
)

// The actions of a Change. A back end's chores may add their own.
const (
	Create  = "create"
	Resume  = "resume"
	Update  = "update"
	Restart = "restart"
	Replace = "replace"
	Remove  = "remove"
	Start   = "start"
	Stop    = "stop"
	Adopt   = "adopt"
	Move    = "move"
	Release = "release"
	// Refused cannot be done, and fails the run before any write.
	Refused = "refused"
	// Blocked is a node that Drover must leave alone until the user looks at it. It is always pending.
	Blocked = "blocked"
)

// Change is one line of a plan. A node may have several.
type Change struct {
	// The node's name.
	Node string `json:"node"`
	// Its set.
	Set string `json:"set,omitempty"`
	// What is done, such as `create`, `update`, `restart`, `replace` or `remove`.
	Action string `json:"action"`
	// Why.
	Reason string `json:"reason"`
	// Pending changes are shown and not made, as `update` does not allow them.
	Pending bool `json:"pending"`
	// Diffs are the fields that differ. For a new node they are what it gets: id, host, addresses, size.
	Diffs []backend.Diff `json:"fields,omitempty"`

	created *backend.Work
}
