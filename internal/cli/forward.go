package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	clientauthentication "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/front"
)

// forwardIdle is how long the port-forward behind a context outlasts its last use.
const forwardIdle = 10 * time.Minute

func newForward(k *kubeconfigs) *cobra.Command {
	cmd := &cobra.Command{Use: "forward", Short: "Lead a local port to an installed server, for the kubeconfigs of one that is not exposed", Args: cobra.NoArgs}
	port := cmd.Flags().Uint16("port", v1alpha1.ServerPort, "port on loopback")
	idle := cmd.Flags().Duration("idle", 0, "stop after this long with no connection (default: never)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		h, err := k.host()
		if err != nil {
			return err
		}
		listener, err := listen(onLoopback(*port), "--port")
		if err != nil {
			return err
		}
		say(cmd, "Forwarding %s to every tenant.", listener.Addr())
		h.forward(cmd.Context(), listener, cmp.Or(*idle, forEver), func(err error) { cmd.PrintErrln("warning:", err) })
		return nil
	}
	return cmd
}

// forwardPort is the same for all of a host's tenants.
func (h *host) forwardPort() uint16 {
	return uint16(18000 + crc32.ChecksumIEEE([]byte(h.config.Host))%2000)
}

// forwardOnDemand has a context's clients ask "sublet credentials", which starts the port-forward. So it also works after a reboot.
func (k *kubeconfigs) forwardOnDemand(h *host, config *clientcmdapi.Config, tenant string) error {
	self, err := os.Executable()
	files := k.rules().GetLoadingPrecedence()
	for i := range files {
		if err == nil {
			files[i], err = filepath.Abs(files[i])
		}
	}
	config.Clusters[config.CurrentContext].Server = "https://" + onLoopback(h.forwardPort()).String() + front.Path(tenant)
	config.AuthInfos[config.CurrentContext] = &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
		APIVersion: clientauthentication.SchemeGroupVersion.String(), InteractiveMode: clientcmdapi.IfAvailableExecInteractiveMode,
		Command: self, Args: []string{"credentials", tenant, "--context=" + h.context},
		Env: []clientcmdapi.ExecEnvVar{{Name: clientcmd.RecommendedConfigPathEnvVar, Value: strings.Join(files, string(filepath.ListSeparator))}},
	}}
	return err
}

// newCredentials stands in users' kubeconfigs, so its arguments are a stored format.
func newCredentials(k *kubeconfigs) *cobra.Command {
	return &cobra.Command{Use: "credentials NAME", Hidden: true, Args: oneName, RunE: func(cmd *cobra.Command, args []string) error {
		h, err := k.host()
		if err != nil {
			return err
		}
		_, config, err := h.kubeconfig(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if err := h.ensureForward(cmd.Context()); err != nil {
			return err
		}
		admin := config.AuthInfos[args[0]]
		return json.NewEncoder(cmd.OutOrStdout()).Encode(clientauthentication.ExecCredential{
			TypeMeta: metav1.TypeMeta{APIVersion: clientauthentication.SchemeGroupVersion.String(), Kind: "ExecCredential"},
			Status: &clientauthentication.ExecCredentialStatus{
				ClientCertificateData: string(admin.ClientCertificateData), ClientKeyData: string(admin.ClientKeyData),
				// A client that runs for long then asks again before the port-forward stops.
				ExpirationTimestamp: new(metav1.NewTime(time.Now().Add(forwardIdle / 2))),
			},
		})
	}}
}

func (h *host) ensureForward(ctx context.Context) error {
	address := onLoopback(h.forwardPort())
	isUp := func(ctx context.Context) (bool, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
		return err == nil && conn.Close() == nil, nil
	}
	self, err := os.Executable()
	if up, _ := isUp(ctx); up || err != nil {
		return err
	}
	child := exec.Command(self, "forward", "--context="+h.context, fmt.Sprint("--port=", address.Port()), fmt.Sprint("--idle=", forwardIdle)) //nolint:noctx // It outlasts this command.
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := child.Start(); err != nil {
		return err
	}
	if wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, requestTimeout, false, isUp) != nil {
		return fmt.Errorf("the port-forward on %s does not start; try 'sublet forward' to see why", address)
	}
	return nil
}
