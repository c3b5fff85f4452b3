package harness

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Usage is what a process has used.
type Usage struct {
	// Private is the bytes that are resident and have no file behind it.
	Private float64
	CPU     time.Duration
}

// UsageOf reads a process's figures from /proc.
func UsageOf(tb testing.TB, pid int) Usage {
	tb.Helper()
	read := func(name string) string {
		data, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
		Must(tb, err)
		return string(data)
	}
	number := func(text string) float64 {
		n, err := strconv.ParseFloat(text, 64)
		Must(tb, err)
		return n
	}
	status, stat := read("status"), strings.Fields(read("stat"))
	size := func(name string) float64 {
		return 1024 * number(regexp.MustCompile(name + `:\s*(\d+)`).FindStringSubmatch(status)[1])
	}
	const tick = 10 * time.Millisecond
	return Usage{Private: size("RssAnon"), CPU: time.Duration(number(stat[13])+number(stat[14])) * tick}
}
