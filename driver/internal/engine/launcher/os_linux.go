package launcher

import "syscall"

// Path returns the launcher's binary. It is the running one, even after an
// upgrade has replaced the file.
func Path() (string, error) { return "/proc/self/exe", nil }

// DieWithParent has the kernel kill a process when the thread that started it
// ends, so that Terraform dies even if its watchdog is killed too.
func DieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
