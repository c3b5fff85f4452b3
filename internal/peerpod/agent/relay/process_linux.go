package relay

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"runtime/debug"
	"syscall"

	"github.com/prometheus/procfs"

	"github.com/narthex-dev/narthex/internal/peerpod/agent/host"
)

const (
	// nobody is enough: a relay is handed its socket, and opens no file.
	nobody     = 65534
	listenerFD = 3
)

// Process names a relay, and no later process that gets its id.
type Process struct {
	PID       int    `json:"pid"`
	StartTime uint64 `json:"startTime"`
}

// Start runs a relay on a new socket, outside this process's container, and returns once it
// serves. remember is called first: a relay that it has not been told of ends by itself.
func Start(target Target, socket string, log *os.File, remember func(Process) error) error {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	file, err := listener.File()
	if err != nil {
		return err
	}
	defer file.Close()
	cmd := &exec.Cmd{
		// The link holds even where the image's files cannot be seen, or are gone.
		Path:        "/proc/self/exe",
		Args:        []string{"narthex", Command},
		Env:         []string{"GOMAXPROCS=2"},
		Dir:         "/",
		Stderr:      log,
		ExtraFiles:  []*os.File{file},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Credential: &syscall.Credential{Uid: nobody, Gid: nobody}},
	}
	keys, keysErr := cmd.StdinPipe()
	serving, servingErr := cmd.StdoutPipe()
	if err := cmp.Or(keysErr, servingErr); err != nil {
		return err
	}
	if err := host.Do(cmd.Start); err != nil {
		return err
	}
	defer func() { go cmd.Wait() }() //nolint:errcheck // it only reaps the process
	defer keys.Close()
	process, err := identify(cmd.Process.Pid)
	if err == nil {
		err = cmp.Or(host.Adopt(process.PID), remember(process))
	}
	if err == nil {
		err = json.NewEncoder(keys).Encode(target)
	}
	if err == nil {
		_, err = serving.Read(make([]byte, 1))
	}
	return err
}

// Main is the relay's process. Its keys come through a pipe, so that they are never in a file.
func Main(ctx context.Context, in io.Reader, out io.Writer, log *slog.Logger) error {
	var target Target
	listener, err := net.FileListener(os.NewFile(listenerFD, "listener"))
	if err == nil {
		err = json.NewDecoder(in).Decode(&target)
	}
	if err == nil {
		_, err = fmt.Fprintln(out)
	}
	if err != nil {
		return fmt.Errorf("only the agent can start a relay: %w", err)
	}
	debug.FreeOSMemory() // what the rest of the program needed to initialise
	return target.Serve(ctx, listener, log)
}

func identify(pid int) (Process, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return Process{}, err
	}
	stat, err := process.Stat()
	if stat.State == "Z" {
		err = os.ErrNotExist
	}
	return Process{PID: pid, StartTime: stat.Starttime}, err
}

// Ended is true only if the relay is surely gone.
func (p Process) Ended() bool {
	now, err := identify(p.PID)
	return errors.Is(err, os.ErrNotExist) || err == nil && now != p
}

// Kill ends the relay, if it still runs.
func (p Process) Kill() error {
	// The handle is taken first, and pins the process that is then checked.
	handle, err := os.FindProcess(p.PID)
	if err != nil {
		return err
	}
	defer handle.Release() //nolint:errcheck // it fails only when called twice
	if p.Ended() {
		return nil
	}
	if err := handle.Kill(); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}
