package driver

import "syscall"

// dieWithParent has the kernel kill Terraform even if its watchdog is killed too.
func dieWithParent(attributes *syscall.SysProcAttr) *syscall.SysProcAttr {
	attributes.Pdeathsig = syscall.SIGKILL
	return attributes
}
