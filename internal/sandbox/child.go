package sandbox

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// child is one of upstream's components. Each needs a process of its own: they
// register globals, and exit on failure.
type child struct {
	lifeline io.Closer
	exited   chan struct{}
}

func (h *Host) spawn(component string, args ...string) error {
	log, err := os.Create(filepath.Join(h.dir, component+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(h.program, append([]string{ComponentCommand, component}, args...)...) //nolint:noctx // Closing its input stops it.
	cmd.Dir, cmd.Stdout, cmd.Stderr = h.dir, log, log
	// Ctrl-C is for the parent, which stops the tenants before their host.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	c := &child{exited: make(chan struct{})}
	if c.lifeline, err = cmd.StdinPipe(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting %s: %w", component, err)
	}
	h.children = append(h.children, c)
	go func() {
		defer close(c.exited)
		_ = cmd.Wait()
		h.stop(fmt.Errorf("%s ended with %s; see %s", component, cmd.ProcessState, log.Name()))
	}()
	return nil
}

func (c *child) stop() {
	_ = c.lifeline.Close()
	<-c.exited
}

// exitWithParent ends a child when its input closes, which it also does if the parent is killed.
func exitWithParent() {
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}
