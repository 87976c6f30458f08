package syncer

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/kubelet/clustertrustbundle"
	"k8s.io/kubernetes/pkg/kubelet/podcertificate"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/translate"
)

// credentialRecheck is how soon a changed trust bundle or a renewed certificate is passed on.
const credentialRecheck = 15 * time.Second

// credentials gets pods' trust bundles and certificates with the kubelet's own code.
type credentials struct {
	*mirror[*corev1.Secret]
	bundles func() (clustertrustbundle.Manager, error)

	mu      sync.Mutex
	issuers map[string]*podcertificate.IssuingManager
}

func (t *Tenant) addCredentials() {
	c := &credentials{issuers: map[string]*podcertificate.IssuingManager{}}
	c.bundles = sync.OnceValues(func() (clustertrustbundle.Manager, error) {
		return clustertrustbundle.NewGAInformerManager(t.cluster.Context(), t.informers, 1, 0)
	})
	c.mirror = addMirror(t, &mirror[*corev1.Secret]{
		hostName: translate.CredentialSecretName,
		want:     c.wantSecret,
		update:   func(have, want *corev1.Secret) { have.Data = want.Data },
	})
	t.credentials = c
	t.watch(t.core.Pods().Informer(), func(before, after client.Object) {
		pod := either(after, before).(*corev1.Pod)
		if len(translate.Credentials(pod)) == 0 {
			return
		}
		t.queue.add(c.mirror, cache.MetaObjectToName(pod))
		if after == nil && pod.Spec.NodeName != "" {
			c.issuer(pod.Spec.NodeName).ForgetPod(t.cluster.Context(), pod)
		}
	})
}

func (c *credentials) wantSecret(ctx context.Context, name cache.ObjectName, have *corev1.Secret) (*corev1.Secret, error) {
	t := c.tenant
	pod := t.pod(name)
	if pod == nil || podutil.IsPodTerminal(pod) || pod.Spec.NodeName == "" || len(translate.Credentials(pod)) == 0 {
		return nil, nil
	}
	secret := t.podSecret(pod, translate.CredentialSecretName)
	if have != nil && translate.OriginUID(have) == pod.UID {
		maps.Copy(secret.Data, have.Data) // What cannot be had now stays as it was.
	}
	var errs error
	for _, credential := range translate.Credentials(pod) {
		errs = errors.Join(errs, c.fetch(ctx, pod, credential, secret.Data))
	}
	if errs != nil && (have == nil || pod.Status.Phase == corev1.PodPending) {
		t.warn(ctx, pod, "FailedMount", errs.Error())
		return nil, quiet{errs}
	}
	t.queue.addAfter(c.mirror, name, credentialRecheck)
	return secret, nil
}

func (c *credentials) fetch(ctx context.Context, pod *corev1.Pod, credential translate.Credential, data map[string][]byte) error {
	if bundle := credential.Source.ClusterTrustBundle; bundle != nil {
		anchors, err := c.trustAnchors(ctx, bundle)
		if err == nil {
			data[credential.Key(translate.PartCertificates)] = anchors
		}
		return err
	}
	issuer := c.issuer(pod.Spec.NodeName)
	key, chain, err := issuer.GetPodCertificateCredentialBundle(ctx, pod.Namespace, pod.Name, string(pod.UID), credential.Volume, credential.Index)
	if err != nil {
		issuer.TrackPod(ctx, pod)
		return err
	}
	data[credential.Key(translate.PartKey)], data[credential.Key(translate.PartCertificates)] = key, chain
	data[credential.Key(translate.PartBoth)] = slices.Concat(key, chain)
	return nil
}

func (c *credentials) trustAnchors(ctx context.Context, bundle *corev1.ClusterTrustBundleProjection) (anchors []byte, err error) {
	manager, err := c.bundles()
	switch optional := ptr.Deref(bundle.Optional, false); {
	case err != nil:
	case bundle.Name != nil:
		anchors, err = manager.GetTrustAnchorsByName(ctx, *bundle.Name, optional)
	default:
		anchors, err = manager.GetTrustAnchorsBySigner(ctx, ptr.Deref(bundle.SignerName, ""), bundle.LabelSelector, optional)
	}
	// Upstream shuffles them, which would be a write each time.
	blocks := bytes.SplitAfter(anchors, []byte("-----END CERTIFICATE-----\n"))
	slices.SortFunc(blocks, bytes.Compare)
	return bytes.Join(blocks, nil), err
}

// issuer asks for certificates in the name of a node, as its kubelet would.
func (c *credentials) issuer(node string) *podcertificate.IssuingManager {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.tenant; c.issuers[node] == nil {
		c.issuers[node] = podcertificate.NewIssuingManager(t.client(), podsOn{t, node}, &record.FakeRecorder{},
			t.informers.Certificates().V1().PodCertificateRequests(), t.core.Nodes(), types.NodeName(node), clock.RealClock{})
		go c.issuers[node].Run(t.cluster.Context())
	}
	return c.issuers[node]
}

type podsOn struct {
	tenant *Tenant
	node   string
}

func (p podsOn) GetPods() []*corev1.Pod {
	pods, _ := p.tenant.core.Pods().Lister().List(labels.Everything())
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName != p.node || podutil.IsPodTerminal(pod) || len(translate.Credentials(pod)) == 0
	})
}

func (p podsOn) GetPodByUID(uid types.UID) (*corev1.Pod, bool) {
	for _, pod := range p.GetPods() {
		if pod.UID == uid {
			return pod, true
		}
	}
	return nil, false
}
