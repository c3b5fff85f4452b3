//go:build !linux

package lab

import "syscall"

// childAttributes keep Ctrl-C from a child, so that the lab stops in order.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true}
}
