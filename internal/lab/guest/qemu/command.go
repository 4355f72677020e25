package qemu

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/drover-infra/packer-plugin-drover/internal/lab/guest"
	"github.com/drover-infra/packer-plugin-drover/internal/lab/rules"
)

// command is a QEMU command line in the making. QEMU inherits its sockets, so none has a name that others could open.
type command struct {
	args           []string
	inherited      []*os.File
	monitor, agent net.Conn
	nics           []net.Conn
	err            error
}

func (c *command) add(option, format string, values ...any) {
	c.args = append(c.args, option, fmt.Sprintf(format, values...))
}

// socket returns our end of a new connection, and the number by which QEMU knows the other.
func (c *command) socket() (net.Conn, int) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		c.err = err
		return nil, 0
	}
	syscall.CloseOnExec(pair[1])
	ours := os.NewFile(uintptr(pair[0]), "lab")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	c.err = errors.Join(c.err, err)
	c.inherited = append(c.inherited, os.NewFile(uintptr(pair[1]), "qemu"))
	return conn, 2 + len(c.inherited)
}

func (c *command) closeOurs() {
	for _, conn := range append(c.nics, c.monitor, c.agent) {
		if conn != nil {
			_ = conn.Close()
		}
	}
}

func escape(path string) string { return strings.ReplaceAll(path, ",", ",,") }

func (d *Driver) command(spec guest.Spec) *command {
	c := &command{args: []string{"-nodefaults", "-no-user-config", "-display", "none", "-boot", "strict=on"}}
	c.add("-name", "%d", spec.ID)
	board := "pc"
	if spec.Q35 {
		board = "q35"
	}
	c.add("-machine", "%s", board)
	c.add("-accel", "%s", d.accel)
	if d.accel == "tcg" {
		c.add("-cpu", "Nehalem") // x86-64-v2, which new distros need; later instructions are slow to emulate
	} else {
		c.add("-cpu", "host")
	}
	c.add("-smp", "%d", min(spec.CPUs, runtime.NumCPU()))
	c.add("-m", "%d", spec.MemoryMiB)
	c.add("-device", "virtio-rng-pci") // an emulated CPU gathers entropy slowly
	if spec.UUID != "" {
		c.add("-uuid", "%s", spec.UUID)
	}
	if spec.ExitOnReboot {
		c.args = append(c.args, "-no-reboot")
	}
	if spec.UEFI {
		c.addFirmware()
	}
	if spec.Serial {
		c.add("-chardev", "file,id=console,append=on,path=%s", escape(filepath.Join(d.dir, fmt.Sprint(spec.ID, ".log"))))
		c.add("-serial", "chardev:console")
	}
	var fd int
	c.monitor, fd = c.socket()
	c.add("-chardev", "socket,id=monitor,fd=%d", fd)
	c.add("-mon", "chardev=monitor,mode=control")
	if spec.Agent {
		c.agent, fd = c.socket()
		c.add("-chardev", "socket,id=agent,fd=%d", fd)
		c.add("-device", "virtio-serial-pci,max_ports=2")
		c.add("-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0")
	}
	for i, nic := range spec.NICs {
		conn, fd := c.socket()
		c.nics = append(c.nics, conn)
		c.add("-netdev", "socket,id=net%d,fd=%d", i, fd)
		c.add("-device", "%s,netdev=net%d,mac=%s,romfile=", strings.Replace(nic.Model, "virtio", "virtio-net-pci", 1), i, nic.MAC)
	}
	controllers := map[string]bool{}
	for _, drive := range spec.Drives {
		if drive.CloudInit != nil {
			c.err = errors.Join(c.err, writeCloudInit(drive.Path, drive.CloudInit))
		}
		if device := controller(spec, drive); device != "" && !controllers[device] {
			controllers[device] = true
			c.add("-device", "%s", device)
		}
		c.addDrive(spec, drive, d.format(drive.Path))
	}
	return c
}

func (c *command) addFirmware() {
	for _, path := range []string{"/usr/share/ovmf/OVMF.fd", "/usr/share/edk2/ovmf/OVMF_CODE.fd", "/usr/share/edk2/x64/OVMF.4m.fd"} {
		if _, err := os.Stat(path); err == nil {
			c.add("-bios", "%s", path)
			return
		}
	}
	c.err = errors.Join(c.err, errors.New("the lab needs the package ovmf to start a UEFI guest"))
}

func controller(spec guest.Spec, drive guest.Drive) string {
	switch rules.Family(drive.Slot) {
	case "sata":
		return "ahci,id=sata"
	case "scsi":
		return cmp.Or(map[string]string{"lsi": "lsi53c895a", "virtio-scsi-single": "virtio-scsi-pci"}[spec.SCSI], spec.SCSI) + ",id=scsi"
	}
	return ""
}

func (c *command) addDrive(spec guest.Spec, drive guest.Drive, format string) {
	bus := rules.Family(drive.Slot)
	n, _ := strconv.Atoi(drive.Slot[len(bus):])
	kind, mode := "hd", "cache=unsafe,discard=unmap"
	if drive.CD {
		kind, mode = "cd", "media=cdrom,readonly=on"
	}
	var device string
	switch {
	case bus == "virtio":
		device = "virtio-blk-pci"
	case bus == "scsi":
		device = fmt.Sprintf("scsi-%s,bus=scsi.0,scsi-id=%d", kind, n)
	case bus == "sata":
		device = fmt.Sprintf("ide-%s,bus=sata.%d", kind, n)
	case spec.Q35: // its IDE ports are SATA
		device = fmt.Sprintf("ide-%s,bus=ide.%d", kind, n)
	default:
		device = fmt.Sprintf("ide-%s,bus=ide.%d,unit=%d", kind, n/2, n%2)
	}
	if drive.BootIndex > 0 {
		device += fmt.Sprint(",bootindex=", drive.BootIndex)
	}
	if drive.Serial != "" {
		device += ",serial=" + drive.Serial
	}
	c.add("-drive", "if=none,id=drive-%s,format=%s,%s,file=%s", drive.Slot, format, mode, escape(drive.Path))
	c.add("-device", "%s,drive=drive-%s", device, drive.Slot)
}
