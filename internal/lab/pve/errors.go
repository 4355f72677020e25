package pve

import (
	"fmt"
	"strings"
)

// Error is a refusal. Any other error in a handler becomes a 500.
type Error struct {
	Status  int
	Message string
	Fields  map[string]string // per parameter, in a 400
	Bare    bool              // the reply has no body
}

func (e *Error) Error() string {
	text := fmt.Sprint(e.Status, " ", e.Message)
	for _, name := range sortedKeys(e.Fields) {
		text += " " + name + ": " + strings.TrimSpace(e.Fields[name])
	}
	return text
}

// refusal is an error in Proxmox's words, which need not follow Go's conventions.
type refusal string

func (r refusal) Error() string { return string(r) }

func fail(format string, args ...any) error { return refusal(fmt.Sprintf(format, args...)) }

func badParams(fields map[string]string) error {
	return &Error{Status: 400, Message: "Parameter verification failed.", Fields: fields}
}

func badParam(name, format string, args ...any) error {
	return badParams(map[string]string{name: fmt.Sprintf(format, args...)})
}

func forbidden(detail string) error {
	if detail != "" {
		detail = " (" + detail + ")"
	}
	return &Error{Status: 403, Message: "Permission check failed" + detail}
}

func bare(status int, message string) *Error {
	return &Error{Status: status, Message: message, Bare: true}
}
