package builder

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/packer-plugin-sdk/bootcommand"
)

// The US layout: each key that is no letter, as it types without and with shift.
const (
	plainSymbols   = "1234567890`-=[]\\;',./ \t\n"
	shiftedSymbols = `!@#$%^&*()~_+{}|:"<>?`
)

// symbolKeys are QEMU's names for those keys, in the same order.
var symbolKeys = strings.Fields(`1 2 3 4 5 6 7 8 9 0 grave_accent minus equal bracket_left bracket_right backslash
	semicolon apostrophe comma dot slash spc tab ret`)

// specialKeys maps Packer's key names to QEMU's, where they differ.
var specialKeys = map[string]string{
	"bs": "backspace", "del": "delete", "enter": "ret", "return": "ret", "spacebar": "spc", "pageup": "pgup", "pagedown": "pgdn", "menu": "compose",
	"leftalt": "alt", "leftoption": "alt", "leftctrl": "ctrl", "leftshift": "shift", "leftsuper": "meta_l", "leftcommand": "meta_l",
	"rightalt": "alt_r", "rightoption": "alt_r", "rightctrl": "ctrl_r", "rightshift": "shift_r", "rightsuper": "meta_r", "rightcommand": "meta_r",
}

// keysFor lists the keys that type a character. It is empty if the US layout has none.
func keysFor(char rune) []string {
	if i := strings.IndexRune(plainSymbols, char); i >= 0 {
		return []string{symbolKeys[i]}
	}
	if i := strings.IndexRune(shiftedSymbols, char); i >= 0 {
		return []string{"shift", symbolKeys[i]}
	}
	switch {
	case 'a' <= char && char <= 'z':
		return []string{string(char)}
	case 'A' <= char && char <= 'Z':
		return []string{"shift", strings.ToLower(string(char))}
	}
	return nil
}

// keyboard is the SDK's driver for a platform that takes whole chords, and cannot hold a key down.
// A key that is switched on joins each chord until it is switched off.
type keyboard struct {
	press func(keys []string) error

	held []string
	// heldUnused is set while the held keys have been part of no chord.
	heldUnused bool
	// text is what has been typed since the last special key or wait.
	text string
}

// keyName matches what looks like a special key. The SDK's parser takes a name that it does not know for plain text.
var keyName = regexp.MustCompile(`<[A-Za-z][\w.+-]*>$`)

// SendKey types a character.
func (k *keyboard) SendKey(char rune, action bootcommand.KeyAction) error {
	keys := keysFor(char)
	if keys == nil {
		return fmt.Errorf("the US keyboard layout has no key for %q", char)
	}
	k.text += string(char)
	if char == '>' && keyName.MatchString(k.text) {
		return fmt.Errorf("%s is no key that Packer knows; to type it as text, write <wait1ms> after its first character", keyName.FindString(k.text))
	}
	return k.send(keys, action)
}

// SendSpecial presses a key that Packer has a name for.
func (k *keyboard) SendSpecial(name string, action bootcommand.KeyAction) error {
	k.text = ""
	if key, renamed := specialKeys[name]; renamed {
		name = key
	}
	return k.send([]string{name}, action)
}

// Flush is called before each wait. Nothing is buffered.
func (k *keyboard) Flush() error {
	k.text = ""
	return nil
}

func (k *keyboard) send(keys []string, action bootcommand.KeyAction) error {
	chord := slices.Clone(k.held)
	for _, key := range keys {
		if !slices.Contains(chord, key) {
			chord = append(chord, key)
		}
	}
	if action == bootcommand.KeyOn {
		k.held, k.heldUnused = chord, true
		return nil
	}
	// Keys that are let go before any other was pressed count as pressed once.
	due := action == bootcommand.KeyPress || k.heldUnused
	k.heldUnused = false
	if action == bootcommand.KeyOff {
		k.held = slices.DeleteFunc(k.held, func(key string) bool { return slices.Contains(keys, key) })
	}
	if !due {
		return nil
	}
	return k.press(chord)
}

// typeCommand types a boot command, with its waits.
func typeCommand(ctx context.Context, command string, press func(keys []string) error) error {
	sequence, err := bootcommand.GenerateExpressionSequence(command)
	if err != nil {
		return err
	}
	return sequence.Do(ctx, &keyboard{press: press})
}

// checkCommand lists all that could not be typed of a boot command.
func checkCommand(command string) []error {
	sequence, err := bootcommand.GenerateExpressionSequence(command)
	if err != nil {
		return []error{err}
	}
	problems := sequence.Validate()
	skipWaits, cancel := context.WithCancel(context.Background())
	cancel()
	dry := &keyboard{press: func([]string) error { return nil }}
	for _, expression := range sequence {
		err := expression.Do(skipWaits, dry)
		if err != nil && !errors.Is(err, context.Canceled) {
			problems = append(problems, err)
		}
	}
	return problems
}
