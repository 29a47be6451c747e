//go:build !linux

package providerhost

import (
	"fmt"
	"os/exec"
	"strconv"
	"syscall"
)

func joinGroup(id int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pgid: id}
}

func residentBytes(pid int) (int64, error) {
	text, err := exec.Command("/bin/ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output() //nolint:noctx // it returns at once
	if err != nil {
		return 0, err
	}
	var kibibytes int64
	_, err = fmt.Sscan(string(text), &kibibytes)
	return kibibytes << 10, err
}
