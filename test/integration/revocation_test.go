package integration

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
	. "github.com/sublet-dev/sublet/test/harness"
)

const tokenSecretYAML = "{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: legacy, annotations: {kubernetes.io/service-account.name: default}}}"

// requestLongToken returns a one-year token of the default ServiceAccount, bound to pod unless that is nil.
func requestLongToken(t *testing.T, tenant *Tenant, pod *corev1.Pod) string {
	t.Helper()
	Await[corev1.ServiceAccount](t, tenant.Cluster, "default", nil)
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(365 * 24 * 3600))}}
	if pod != nil {
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}
	}
	issued, err := tenant.Typed.CoreV1().ServiceAccounts("default").CreateToken(t.Context(), "default", request, metav1.CreateOptions{})
	Must(t, err)
	return issued.Status.Token
}

// connectAsPod connects to the port behind the tenant's Service "kubernetes", which its pods use.
func connectAsPod(t *testing.T, w *world, tenant *Tenant) *Cluster {
	t.Helper()
	name := tenant.HostNamespace + "/" + v1alpha1.APIService
	if object := Await[v1alpha1.Tenant](t, w.Cluster, tenant.Name, nil); object.Spec.Mode == v1alpha1.ModeGateway {
		name = translate.NewView(object.Name, object.UID).HostNamespace("default") + "/kubernetes"
	}
	port := Await[corev1.Service](t, w.Cluster, name, nil).Spec.Ports[0].TargetPort.IntVal
	return tenant.As(t, func(config *rest.Config) { config.Host = fmt.Sprint("https://127.0.0.1:", port) })
}

func checkAuthenticated(t *testing.T, c *Cluster) error {
	t.Helper()
	_, err := whoAmI(t, c)
	return err
}

func checkUnauthorized(t *testing.T, c *Cluster) error {
	t.Helper()
	return Fails(checkAuthenticated(t, c), apierrors.IsUnauthorized)
}

func reviewToken(t *testing.T, c *Cluster, token string) (authenticated bool) {
	t.Helper()
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	Must(t, c.Create(t.Context(), review))
	return review.Status.Authenticated
}

// waitForToken returns the token in a Secret once it differs from previous and tenant accepts it.
func waitForToken(t *testing.T, tenant *Tenant, holder *Cluster, secretName, key, previous string) string {
	t.Helper()
	return string(Await(t, holder, secretName, func(secret *corev1.Secret) error {
		if current := string(secret.Data[key]); current != "" && current != previous {
			return checkAuthenticated(t, tenant.WithToken(t, current))
		}
		return fmt.Errorf("Secret %s has no new token", secretName)
	}).Data[key])
}

func setOwner(t *testing.T, w *world, name, owner string) {
	t.Helper()
	Edit(t, w.Cluster, name, "", func(tenant *v1alpha1.Tenant) { tenant.Spec.Owner = owner })
}

func TestRotationRevokesTokens(t *testing.T) {
	t.Parallel()
	for _, mode := range []v1alpha1.Mode{v1alpha1.ModeVirtual, v1alpha1.ModeGateway} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			tenant := shared.NewTenant(t, "mode: "+string(mode))
			pod := runPod(t, tenant, "web")
			unbound, bound := requestLongToken(t, tenant, nil), requestLongToken(t, tenant, pod)
			for _, token := range []string{unbound, bound} {
				Must(t, checkAuthenticated(t, tenant.WithToken(t, token)))
			}

			shared.sublet(t, "rotate "+tenant.Name)
			tenant = shared.Tenant(t, tenant.Name)
			inside := connectAsPod(t, shared, tenant)
			Must(t, checkUnauthorized(t, tenant.WithToken(t, unbound)))
			Must(t, checkUnauthorized(t, inside.WithToken(t, unbound)))
			Must(t, checkUnauthorized(t, tenant.WithToken(t, bound)))
			Must(t, checkAuthenticated(t, inside.WithToken(t, bound)))
			Must(t, checkAuthenticated(t, tenant.WithToken(t, requestLongToken(t, tenant, nil))))
			Must(t, Same([]bool{reviewToken(t, inside, bound), reviewToken(t, inside, unbound), reviewToken(t, tenant.Cluster, bound)}, []bool{true, false, false}))
		})
	}
}

func TestRotationReissuesStoredTokens(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	var key string
	for key = range translate.Tokens(runPod(t, tenant, "web")) {
		break
	}
	tenant.Put(t, tokenSecretYAML)
	hostPod := Await[corev1.Pod](t, shared.Cluster, onHost(tenant, "web"), nil)
	legacy := waitForToken(t, tenant, tenant.Cluster, "legacy", corev1.ServiceAccountTokenKey, "")
	projected := waitForToken(t, tenant, shared.Cluster, tokenSecret(tenant, "web"), key, "")

	shared.sublet(t, "rotate "+tenant.Name)
	tenant = shared.Tenant(t, tenant.Name)
	Must(t, errors.Join(checkUnauthorized(t, tenant.WithToken(t, legacy)), checkUnauthorized(t, connectAsPod(t, shared, tenant).WithToken(t, legacy))))
	waitForToken(t, tenant, tenant.Cluster, "legacy", corev1.ServiceAccountTokenKey, legacy)
	waitForToken(t, tenant, shared.Cluster, tokenSecret(tenant, "web"), key, projected)
	Must(t, Same(Await[corev1.Pod](t, shared.Cluster, onHost(tenant, "web"), nil).UID, hostPod.UID))
}

func TestOwnerChangeRevokesCredentials(t *testing.T) {
	t.Parallel()
	w := ownWorld(t)
	// Each case returns the credentials that it has seen accepted before the change.
	collectCredentials := func(t *testing.T, name string) []*Cluster {
		t.Helper()
		tenant := w.Tenant(t, name)
		credentials := []*Cluster{tenant.Cluster, tenant.WithToken(t, requestLongToken(t, tenant, nil))}
		for _, c := range credentials {
			Must(t, checkAuthenticated(t, c))
		}
		return credentials
	}
	requireRevoked := func(t *testing.T, credentials []*Cluster) {
		t.Helper()
		for _, c := range credentials {
			Must(t, checkUnauthorized(t, c))
		}
	}
	virtual, gateway := w.NewTenant(t, ""), w.NewTenant(t, "mode: Gateway")
	names, backup := []string{virtual.Name, gateway.Name}, filepath.Join(t.TempDir(), "backup")
	w.sublet(t, "server backup "+backup)

	t.Run("a first owner and a restart revoke nothing", func(t *testing.T) {
		credentials := append(collectCredentials(t, virtual.Name), collectCredentials(t, gateway.Name)...)
		for _, name := range names {
			setOwner(t, w, name, "alice")
			w.Tenant(t, name)
		}
		Must(t, errors.Join(w.stop(), w.serve("data")))
		for _, c := range credentials {
			Eventually(t, func() error { return checkAuthenticated(t, c) })
		}
	})
	var firstCredentials []*Cluster
	t.Run("replaced and removed", func(t *testing.T) {
		for _, name := range names {
			for _, owner := range []string{"bob", ""} {
				credentials := collectCredentials(t, name)
				firstCredentials = append(firstCredentials, credentials...)
				setOwner(t, w, name, owner)
				w.Tenant(t, name)
				requireRevoked(t, credentials)
			}
		}
	})
	t.Run("a backup from before the first owner", func(t *testing.T) {
		w.sublet(t, "server restore --overwrite "+backup)
		for _, name := range names {
			collectCredentials(t, name)
		}
		for _, c := range firstCredentials {
			// A client that trusts only an authority from after the backup fails in the TLS handshake.
			Must(t, checkUnauthorized(t, c.As(t, func(config *rest.Config) { config.CAData, config.Insecure = nil, true })))
		}
	})
	t.Run("while the tenant sleeps", func(t *testing.T) {
		setOwner(t, w, virtual.Name, "alice")
		credentials := collectCredentials(t, virtual.Name)
		putToSleep(t, w, virtual)
		setOwner(t, w, virtual.Name, "bob")
		w.AwaitReason(t, virtual.Name, v1alpha1.ReasonAsleep)
		requireRevoked(t, credentials)
		w.sublet(t, "wake "+virtual.Name)
		requireRevoked(t, credentials)
	})
	t.Run("while the server is down", func(t *testing.T) {
		var credentials []*Cluster
		for _, name := range names {
			setOwner(t, w, name, "bob")
			credentials = append(credentials, collectCredentials(t, name)...)
		}
		Must(t, w.stop())
		for _, name := range names {
			setOwner(t, w, name, "carol")
		}
		Must(t, w.serve("data"))
		for _, name := range names {
			w.Tenant(t, name)
		}
		requireRevoked(t, credentials)
	})
	t.Run("the grace period of pods' tokens ends", func(t *testing.T) {
		for name, elapsed := range map[string]time.Duration{virtual.Name: 20 * time.Minute, gateway.Name: 25 * time.Hour} {
			tenant := w.Tenant(t, name)
			bound := requestLongToken(t, tenant, runPod(t, tenant, "web"))
			setOwner(t, w, name, "dave")
			asPod := connectAsPod(t, w, w.Tenant(t, name)).WithToken(t, bound)
			Must(t, checkAuthenticated(t, asPod))
			w.clock.set(elapsed)
			err := checkUnauthorized(t, asPod)
			w.clock.set(0)
			Must(t, err)
		}
	})
}

func TestRevocationHoldsWhenReconcileFails(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "owner: alice")
	shared.Put(t, tenantYAML, tenant.Name, "owner: bob, hostNamespace: {labels: {team: 'not a label value'}}")
	shared.AwaitReason(t, tenant.Name, v1alpha1.ReasonRetrying)
	Must(t, Holds(checkAuthenticated(t, tenant.Cluster) != nil, "the former owner's kubeconfig is accepted"))
	shared.Put(t, tenantYAML, tenant.Name, "owner: bob")
	Must(t, errors.Join(checkAuthenticated(t, shared.Tenant(t, tenant.Name).Cluster), checkUnauthorized(t, tenant.Cluster)))
}
