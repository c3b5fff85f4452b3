// Package policy implements the chain: it matches PodPolicies to a pod, orders their
// steps, runs them and records what each step did. It does no I/O.
package policy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"runtime/debug"
	"slices"
	"time"

	"github.com/narthex-dev/narthex/plugin"
)

// DefaultStepTimeout is how long one call to a plugin may take.
const DefaultStepTimeout = 2 * time.Second

var stepName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9._/-]{0,62}$`)

// Catalog holds the steps that policies may use.
type Catalog struct {
	// StepTimeout bounds each call to a plugin. Set it before loading policies.
	StepTimeout time.Duration

	entries map[string]catalogEntry
}

type catalogEntry struct {
	plugin.Plugin
	builtin bool
}

// NewCatalog returns a catalog, or an error for each plugin that is unusable or
// whose name is taken.
func NewCatalog(builtins, plugins []plugin.Plugin) (*Catalog, error) {
	c := &Catalog{StepTimeout: DefaultStepTimeout, entries: map[string]catalogEntry{}}
	var errs []error
	for i, p := range slices.Concat(builtins, plugins) {
		if err := c.add(catalogEntry{Plugin: p, builtin: i < len(builtins)}); err != nil {
			errs = append(errs, fmt.Errorf("plugin %q: %w", p.Name, err))
		}
	}
	return c, errors.Join(errs...)
}

func (c *Catalog) add(entry catalogEntry) error {
	if _, taken := c.entries[entry.Name]; taken {
		return errors.New("another step has that name")
	}
	if !stepName.MatchString(entry.Name) {
		return fmt.Errorf("a name must match %s", stepName)
	}
	if entry.New == nil {
		return errors.New("it has no New function")
	}
	switch entry.New().(type) {
	case plugin.Mutator, plugin.Checker:
		c.entries[entry.Name] = entry
		return nil
	default:
		return errors.New("it implements neither plugin.Mutator nor plugin.Checker")
	}
}

// Names lists the steps in alphabetical order.
func (c *Catalog) Names() []string { return slices.Sorted(maps.Keys(c.entries)) }

// stepRunner stops a step's panic or hang from affecting other pods.
type stepRunner struct {
	// timeout is zero for the built-in steps. They always return, so they need neither
	// the goroutine nor the private copies that a plugin gets.
	timeout time.Duration
}

func (r stepRunner) isBuiltin() bool { return r.timeout == 0 }

// run calls step. If it returns errTimeout, step may still be running.
func (r stepRunner) run(ctx context.Context, step func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w: %w", errTimeout, err)
	}
	if r.isBuiltin() {
		return recoverPanic(ctx, step)
	}
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- recoverPanic(ctx, step) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("%w: the limit is %s", errTimeout, r.timeout)
	}
}

var errTimeout = errors.New("timed out")

func recoverPanic(ctx context.Context, step func(context.Context) error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
	}()
	return step(ctx)
}
