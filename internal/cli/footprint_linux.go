package cli

import (
	"reflect"
	"syscall"

	"github.com/prometheus/procfs"
)

// releaseStartupCode unmaps the program's code, which the kernel maps again as it
// is run. Initialising every Kubernetes API package has mapped nearly all of it,
// and the kernel is slow to reclaim code that stays mapped. It is best effort.
func releaseStartupCode() {
	self, err := procfs.Self()
	if err != nil {
		return
	}
	mappings, _ := self.ProcMaps()
	here := reflect.ValueOf(releaseStartupCode).Pointer()
	for _, m := range mappings {
		// Only pages that are read from the file unchanged can be dropped safely.
		if m.StartAddr <= here && here < m.EndAddr && m.Inode != 0 && !m.Perms.Write {
			_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, m.StartAddr, m.EndAddr-m.StartAddr, syscall.MADV_DONTNEED)
		}
	}
}
