package lab

import "syscall"

// childAttributes keep Ctrl-C from a child, so that the lab stops in order, and
// end the child if the lab itself is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
