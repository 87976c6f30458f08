package sandbox

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sublet-dev/sublet/internal/pki"
)

const loopback = "127.0.0.1"

// writeCredentials keeps the host's authority from run to run, and issues the rest anew.
func writeCredentials(dir, url string, now time.Time) (*clientcmdapi.Config, error) {
	identity, err := loadIdentity(filepath.Join(dir, "identity.json"), now)
	if err != nil {
		return nil, err
	}
	serving, servingErr := identity.CA.Server([]string{loopback}, now)
	admin, adminErr := identity.CA.Client("admin", []string{user.SystemPrivilegedGroup}, now)
	config := pki.Kubeconfig(ContextName, &clientcmdapi.Cluster{Server: url, CertificateAuthorityData: identity.CA.Cert}, admin)
	kubeconfig, err := clientcmd.Write(*config)
	if err := errors.Join(servingErr, adminErr, err); err != nil {
		return nil, err
	}
	for name, content := range map[string][]byte{
		"ca.crt": identity.CA.Cert, "token.key": identity.TokenKey, "serving.crt": serving.Cert, "serving.key": serving.Key, "kubeconfig": kubeconfig,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			return nil, err
		}
	}
	return config, nil
}

func loadIdentity(path string, now time.Time) (identity pki.Identity, err error) {
	content, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(content, &identity)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return identity, err
	}
	if identity, err = pki.NewIdentity(ContextName, now); err != nil {
		return identity, err
	}
	if content, err = json.Marshal(identity); err != nil {
		return identity, err
	}
	return identity, os.WriteFile(path, content, 0o600)
}
