package batteries

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"helm.sh/helm/v4/pkg/registry"
	corev1 "k8s.io/api/core/v1"
	"oras.land/oras-go/v2/registry/remote/auth"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

const (
	// Archives are kept this long, so that a template's tenants share a download.
	keptArchives, archiveLife = 16, 10 * time.Minute
	downloadTimeout           = 2 * time.Minute
	// maxDownload bounds a chart, and a repository's index.
	maxDownload = 64 << 20
)

// download outlasts a caller that gives up, since others may be waiting too.
func (i *Installer) download(ctx context.Context, chart *v1alpha1.Chart) ([]byte, error) {
	secret := &corev1.Secret{}
	if chart.Secret != "" {
		if err := i.host.Get(ctx, client.ObjectKey{Namespace: v1alpha1.SystemNamespace, Name: chart.Secret}, secret); err != nil {
			return nil, fmt.Errorf("reading the repository's Secret in %s: %w", v1alpha1.SystemNamespace, err)
		}
	}
	// An archive is reused only with the credential that downloaded it. fmt prints a map in key order.
	key := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", chart.Repository, chart.Name, chart.Version, secret.Data)))
	if archive, kept := i.archives.Get(key); kept {
		return archive.([]byte), nil
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case result := <-i.downloads.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), downloadTimeout)
		defer cancel()
		archive, err := fetchChart(ctx, chart, secret)
		if err == nil {
			i.archives.Add(key, archive, archiveLife)
		}
		return archive, err
	}):
		return result.Val.([]byte), result.Err
	}
}

// repository has only the credential that it is given, and none from the server's own files.
type repository struct {
	url        *url.URL
	client     *http.Client
	credential auth.Credential
}

func fetchChart(ctx context.Context, chart *v1alpha1.Chart, secret *corev1.Secret) ([]byte, error) {
	address, addressErr := url.Parse(strings.TrimSuffix(chart.Repository, "/") + "/")
	authorities, err := x509.SystemCertPool()
	if err := cmp.Or(addressErr, err); err != nil {
		return nil, err
	}
	if ca := secret.Data["ca.crt"]; ca != nil && !authorities.AppendCertsFromPEM(ca) {
		return nil, fmt.Errorf("ca.crt in the Secret %s has no certificate in PEM", chart.Secret)
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: authorities, MinVersion: tls.VersionTLS12}}
	defer transport.CloseIdleConnections()
	line := func(key string) string { return strings.TrimRight(string(secret.Data[key]), "\r\n") }
	r := repository{address, &http.Client{Transport: limitedTransport{boundTransport{ctx, transport}}, Timeout: downloadTimeout},
		auth.Credential{Username: line(corev1.BasicAuthUsernameKey), Password: line(corev1.BasicAuthPasswordKey)}}
	if address.Scheme == registry.OCIScheme {
		return r.pull(chart)
	}
	return r.find(ctx, chart)
}

func (r repository) pull(chart *v1alpha1.Chart) ([]byte, error) {
	charts, err := registry.NewClient(registry.ClientOptHTTPClient(r.client),
		registry.ClientOptAuthorizer(auth.Client{Client: r.client, Credential: auth.StaticCredential(r.url.Host, r.credential)}))
	if err != nil {
		return nil, err
	}
	pulled, err := charts.Pull(r.url.Host + r.url.Path + chart.Name + ":" + chart.Version)
	if err != nil {
		return nil, err
	}
	return pulled.Chart.Data, nil
}

// find goes by a repository's index.
func (r repository) find(ctx context.Context, chart *v1alpha1.Chart) ([]byte, error) {
	type entry struct {
		Version string   `json:"version"`
		URLs    []string `json:"urls"`
	}
	var index struct {
		Entries map[string][]entry `json:"entries"`
	}
	content, err := r.get(ctx, "index.yaml")
	if err := cmp.Or(err, yaml.Unmarshal(content, &index)); err != nil {
		return nil, fmt.Errorf("reading the repository's index: %w", err)
	}
	versions := index.Entries[chart.Name]
	found := slices.IndexFunc(versions, func(e entry) bool {
		return strings.TrimPrefix(e.Version, "v") == strings.TrimPrefix(chart.Version, "v") && len(e.URLs) > 0
	})
	if found < 0 {
		return nil, fmt.Errorf("it is not among the %d versions of that name at %s", len(versions), chart.Repository)
	}
	return r.get(ctx, versions[found].URLs[0])
}

func (r repository) get(ctx context.Context, reference string) ([]byte, error) {
	target, err := r.url.Parse(reference)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	if r.credential != auth.EmptyCredential && target.Scheme == r.url.Scheme && target.Host == r.url.Host {
		request.SetBasicAuth(r.credential.Username, r.credential.Password)
	}
	response, err := r.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered with %s", target.Redacted(), response.Status)
	}
	content, err := io.ReadAll(response.Body)
	if _, past := errors.AsType[*http.MaxBytesError](err); past {
		return nil, fmt.Errorf("%s is larger than %d MiB", target.Redacted(), maxDownload>>20)
	}
	return content, err
}

type limitedTransport struct{ next http.RoundTripper }

func (t limitedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(r)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxDownload)
	}
	return response, err
}
