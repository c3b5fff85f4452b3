package lab

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Folder is a user's folder in which a lab is left running. The lab writes
// nothing there but kubeconfigs and one folder of its own.
type Folder string

// Kubeconfig is the path of the administrator's kubeconfig.
func (f Folder) Kubeconfig() string { return filepath.Join(string(f), "host.kubeconfig") }

func (f Folder) tenantKubeconfig(n int) string {
	return filepath.Join(string(f), fmt.Sprintf("tenant-%d.kubeconfig", n))
}

// State is the folder with the lab's data and logs.
func (f Folder) State() string { return filepath.Join(string(f), "narthex-lab") }

func (f Folder) lockFile() string { return filepath.Join(f.State(), "lock") }

func (f Folder) isLab() bool {
	_, err := os.Stat(f.lockFile())
	return err == nil
}

// Up starts the running binary with args, which must make it call Supervise, in
// a session of its own. It returns once the lab is ready.
func (f Folder) Up(ctx context.Context, tenants int, args ...string) error {
	if pid, err := f.supervisor(); err != nil || pid != 0 {
		return cmp.Or(err, fmt.Errorf("a lab is already running in %s", f))
	}
	if err := f.clear(); err != nil { // what a killed lab left
		return err
	}
	paths := []string{f.Kubeconfig(), f.State()}
	for n := 1; n <= tenants; n++ {
		paths = append(paths, f.tenantKubeconfig(n))
	}
	for _, path := range paths {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s exists and is not a lab's; choose another folder", path)
		}
	}
	if err := errors.Join(os.MkdirAll(f.State(), 0o700), os.WriteFile(f.lockFile(), nil, 0o600)); err != nil {
		return err
	}
	if err := f.detach(ctx, args); err != nil {
		return errors.Join(err, f.clear())
	}
	return nil
}

func (f Folder) detach(ctx context.Context, args []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(f.State(), "supervisor.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(self, args...) //nolint:noctx // it must outlive this process
	cmd.Stderr, cmd.SysProcAttr = log, &syscall.SysProcAttr{Setsid: true}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	keep := context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err == nil && keep() {
		return cmd.Process.Release()
	}
	_ = cmd.Wait() // its log says more than its exit status
	return cmp.Or(ctx.Err(), fmt.Errorf("the lab did not start:\n%s", tail(log.Name())))
}

// Supervise runs a lab with Narthex until ctx ends, and writes a line to ready when it is up.
func (f Folder) Supervise(ctx context.Context, o Options, tenants int, ready io.Writer) error {
	lock, err := os.OpenFile(f.lockFile(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.FcntlFlock(lock.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}); err != nil {
		return fmt.Errorf("locking %s: %w", f, err)
	}
	o.Dir = f.State()
	cluster, err := Start(ctx, o)
	if err != nil {
		return err
	}
	defer cluster.Stop()
	if err := cluster.Install(ctx); err != nil {
		return err
	}
	if _, err := cluster.Serve(ctx); err != nil {
		return err
	}
	for n := 1; n <= tenants; n++ {
		tenant, err := cluster.StartTenant(ctx, n)
		if err != nil {
			return err
		}
		if err := cmp.Or(cluster.Register(ctx, tenant), publish(tenant.Kubeconfig, f.tenantKubeconfig(n))); err != nil {
			return err
		}
	}
	if err := publish(cluster.Kubeconfig, f.Kubeconfig()); err != nil {
		return err
	}
	if _, err := fmt.Fprintln(ready, "ready"); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func publish(kubeconfig, as string) error {
	data, err := os.ReadFile(kubeconfig)
	if err != nil {
		return err
	}
	return os.WriteFile(as, data, 0o600)
}

// Down stops the lab and removes its files. It reports whether there was one.
func (f Folder) Down(ctx context.Context) (existed bool, err error) {
	existed = f.isLab()
	if err := wait.PollUntilContextTimeout(ctx, pollInterval, startTimeout, true, func(context.Context) (bool, error) {
		pid, err := f.supervisor()
		if pid != 0 {
			// SIGCONT lets a stopped process act on the other.
			_, _ = syscall.Kill(pid, syscall.SIGTERM), syscall.Kill(pid, syscall.SIGCONT)
		}
		return pid == 0, err
	}); err != nil {
		return existed, fmt.Errorf("stopping the lab in %s: %w", f, err)
	}
	return existed, f.clear()
}

// supervisor returns the id of the process that holds the lock, or 0. Unlike a
// stored id, it cannot name a stranger that was given the same number.
func (f Folder) supervisor() (int, error) {
	lock, err := os.Open(f.lockFile())
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	defer lock.Close()
	holder := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(lock.Fd(), syscall.F_GETLK, &holder); err != nil || holder.Type == syscall.F_UNLCK {
		return 0, err
	}
	if holder.Pid <= 0 {
		return 0, fmt.Errorf("the lab in %s runs in another container or on another machine", f)
	}
	return int(holder.Pid), nil
}

func (f Folder) clear() error {
	if !f.isLab() {
		return nil
	}
	var errs []error
	for n := 1; n <= MaxTenants; n++ {
		if _, err := os.Stat(filepath.Join(f.State(), fmt.Sprint("tenant-", n))); err == nil {
			errs = append(errs, os.RemoveAll(f.tenantKubeconfig(n)))
		}
	}
	return errors.Join(append(errs, os.RemoveAll(f.Kubeconfig()), os.RemoveAll(f.State()))...)
}
