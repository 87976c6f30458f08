package harness

import (
	"bytes"
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"
)

// Result is what a command did.
type Result struct {
	Out, Err string
	Code     int
}

// Shell runs commands with one kubeconfig.
type Shell struct {
	Kubeconfig string
	Stdin      string
	// ConfigHome is $XDG_CONFIG_HOME. By default each command gets an empty directory, and never the user's.
	ConfigHome string
}

func (s Shell) command(ctx context.Context, t testing.TB, program string, args ...string) *exec.Cmd {
	if s.ConfigHome == "" {
		s.ConfigHome = t.TempDir()
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+s.Kubeconfig, "XDG_CONFIG_HOME="+s.ConfigHome)
	return cmd
}

// Try runs a command to its end.
func (s Shell) Try(t testing.TB, program string, args ...string) Result {
	t.Helper()
	var out, errs bytes.Buffer
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	cmd := s.command(ctx, t, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(s.Stdin), &out, &errs
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return Result{Out: out.String(), Err: errs.String(), Code: cmd.ProcessState.ExitCode()}
}

// Run returns the output of a command that must succeed.
func (s Shell) Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	result := s.Try(t, program, args...)
	if result.Code != 0 {
		t.Fatalf("%s %q exited with %d:\n%s%s", program, args, result.Code, result.Out, result.Err)
	}
	return result.Out
}

// Process is a command that runs until it is stopped.
type Process struct {
	*os.Process
	log    string
	exited chan struct{}
}

// Start returns once the command has printed ready. It is stopped when the test ends.
func (s Shell) Start(t testing.TB, ready, program string, args ...string) *Process {
	t.Helper()
	log, err := os.CreateTemp(t.TempDir(), "log")
	Must(t, err)
	defer log.Close()
	cmd := s.command(context.WithoutCancel(t.Context()), t, program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	Must(t, cmd.Start())
	p := &Process{Process: cmd.Process, log: log.Name(), exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait()
	}()
	t.Cleanup(func() {
		if p.Stop(syscall.SIGTERM); t.Failed() {
			t.Logf("%s printed:\n%s", filepath.Base(program), p.Output())
		}
	})
	Eventually(t, func() error {
		if p.HasExited() {
			t.Fatalf("%s %q ended", program, args)
		}
		return Contains(p.Output(), ready)
	})
	return p
}

// Output is all that the process has printed.
func (p *Process) Output() string {
	content, _ := os.ReadFile(p.log)
	return string(content)
}

// HasExited reports whether the process has ended.
func (p *Process) HasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Stop returns once the signal has ended the process.
func (p *Process) Stop(signal os.Signal) {
	_ = p.Signal(signal)
	<-p.exited
}

// FreePort returns a port on address that nothing listened on a moment ago.
func FreePort(address string) (int, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", net.JoinHostPort(address, "0"))
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port, nil
}

// ProcessOf finds the process of a pod's first container, on a test bed.
func ProcessOf(t testing.TB, pod *corev1.Pod) procfs.Proc {
	t.Helper()
	_, id, _ := strings.Cut(pod.Status.ContainerStatuses[0].ContainerID, "://")
	all, err := procfs.AllProcs()
	Must(t, err)
	i := slices.IndexFunc(all, func(process procfs.Proc) bool {
		groups, _ := process.Cgroups() // It may have ended.
		return slices.ContainsFunc(groups, func(group procfs.Cgroup) bool { return strings.HasSuffix(group.Path, "/"+id) })
	})
	Must(t, Holds(i >= 0, "no process of this machine is in the container %s", id))
	return all[i]
}
