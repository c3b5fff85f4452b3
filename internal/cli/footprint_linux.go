package cli

import (
	"reflect"
	"syscall"

	"github.com/prometheus/procfs"
)

// releaseStartupCode unmaps the program's code and constants, which the kernel maps again
// as they are used. Initialising every Kubernetes API package has mapped nearly all of them,
// and the kernel is slow to reclaim pages that stay mapped. It is best effort.
func releaseStartupCode() {
	self, err := procfs.Self()
	if err != nil {
		return
	}
	mappings, _ := self.ProcMaps()
	code, constants := reflect.ValueOf(releaseStartupCode).Pointer(), reflect.ValueOf("any constant").Pointer()
	for _, m := range mappings {
		holds := func(address uintptr) bool { return m.StartAddr <= address && address < m.EndAddr }
		// Only pages that are read from the file unchanged can be dropped safely.
		if (holds(code) || holds(constants)) && m.Inode != 0 && !m.Perms.Write {
			_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, m.StartAddr, m.EndAddr-m.StartAddr, syscall.MADV_DONTNEED)
		}
	}
}
