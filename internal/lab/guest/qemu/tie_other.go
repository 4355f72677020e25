//go:build !linux

package qemu

import "syscall"

// tiedToLab leaves a guest in the lab's process group, as only Linux can end it with its parent.
func tiedToLab() *syscall.SysProcAttr { return nil }
