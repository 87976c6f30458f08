//go:build e2e

package e2e

import (
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	. "github.com/sublet-dev/sublet/test/harness"
)

// requestTimeout is the longest that the server gives an ordinary request.
const requestTimeout = time.Minute

func streams(t *testing.T, _ *Server, u *user) {
	u.run(t, "web", "")
	u.kubectl(t, "expose pod web --port=80 --target-port=8080")
	u.Put(t, `
apiVersion: v1
kind: Pod
metadata: {name: echo}
spec:
  terminationGracePeriodSeconds: 1
  containers: [{name: main, image: %s, stdin: true, command: [sh, -c, 'while read -r line; do echo "heard $line"; done']}]`, agnhost)
	u.ReadyPod(t, "echo")
	follow := u.shell.Start(t, "", "kubectl", "logs", "-f", "echo")
	time.Sleep(requestTimeout + 5*time.Second) // The silence is what is tested.

	for _, websockets := range []string{"true", "false"} {
		kubectl := func(args string) []string {
			return append([]string{"KUBECTL_REMOTE_COMMAND_WEBSOCKETS=" + websockets, "KUBECTL_PORT_FORWARD_WEBSOCKETS=" + websockets, "kubectl"}, strings.Fields(args)...)
		}
		shell := u.shell
		shell.Stdin = "from " + websockets + "\n"
		result := shell.Try(t, "env", append(kubectl("exec -i web -- sh -c"), "cat; echo oops >&2; exit 3")...)
		Must(t, errors.Join(Same(result.Out, shell.Stdin), Contains(result.Err, "oops"), Same(result.Code, 3)))

		shell.Run(t, "env", kubectl("attach -i echo")...)
		Eventually(t, func() error { return Contains(follow.Output(), "heard from "+websockets) })

		content := strings.Repeat(rand.Text(), 40_000)
		out, back := filepath.Join(t.TempDir(), "out"), filepath.Join(t.TempDir(), "back")
		Must(t, os.WriteFile(out, []byte(content), 0o600))
		u.shell.Run(t, "env", append(kubectl("cp"), out, "web:/tmp/copy")...)
		u.shell.Run(t, "env", append(kubectl("cp web:/tmp/copy"), back)...)
		copied, err := os.ReadFile(back)
		Must(t, errors.Join(err, Holds(string(copied) == content, "cp changed the file")))

		forward := u.shell.Start(t, "-> 8080", "env", kubectl("port-forward --address=127.0.0.1 service/web :80")...)
		Must(t, Same(fetch(t, "http://"+regexp.MustCompile(`127.0.0.1:\d+`).FindString(forward.Output())+"/hostname", ""), "web"))
	}
	Must(t, Same(u.kubectl(t, "logs echo --tail=1"), "heard from false"))
	Must(t, Same(u.kubectl(t, "get --raw /api/v1/namespaces/default/pods/web:8080/proxy/hostname"), "web"))
	Must(t, Same(u.kubectl(t, "get --raw /api/v1/namespaces/default/services/web:80/proxy/hostname"), "web"))
}

// fetch returns the body, or else the error.
func fetch(t *testing.T, url, host string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	Must(t, err)
	request.Host = host
	response, err := (&http.Client{Timeout: 5 * time.Second}).Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	Must(t, err)
	return string(body)
}
