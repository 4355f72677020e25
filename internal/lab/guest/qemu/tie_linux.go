package qemu

import "syscall"

// tiedToLab keeps Ctrl-C from reaching a guest, and ends the guest if the lab is killed.
func tiedToLab() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
