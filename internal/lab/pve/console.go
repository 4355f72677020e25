package pve

import (
	"regexp"
	"strings"
)

// keyName matches QEMU's names for the keys of a US keyboard.
var keyName = regexp.MustCompile(`^([a-z0-9]|f([1-9]|1[0-2])|0x[0-9a-fA-F]{1,2}|(shift|ctrl|alt)(_r)?|meta_[lr]|` +
	`ret|esc|tab|spc|backspace|delete|insert|home|end|pgup|pgdn|up|down|left|right|menu|print|sysrq|pause|caps_lock|num_lock|scroll_lock|` +
	`minus|equal|dot|comma|slash|backslash|semicolon|apostrophe|grave_accent|bracket_left|bracket_right|asterisk|less|` +
	`kp_([0-9]|add|subtract|multiply|divide|decimal|enter))$`)

// sendKey presses and releases one chord. It takes the VM's flock, but ignores its lock.
func (k *call) sendKey() (any, error) {
	release, err := k.flock(k.number("vmid", 0), false, k.lockTimeout)
	if err != nil {
		return nil, err
	}
	defer release()
	v, err := k.findVM()
	if err != nil {
		return nil, err
	}
	if !v.running() {
		return nil, fail("VM %d not running", v.id)
	}
	for name := range strings.SplitSeq(k.p["key"], "-") {
		if !keyName.MatchString(name) {
			return nil, fail("invalid parameter: %s", name)
		}
	}
	machine := v.machine
	k.unlocked(func() { err = machine.SendKey(k.p["key"]) })
	return nil, err
}
