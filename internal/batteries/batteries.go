package batteries

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

const (
	// This many clusters are worked on at once, but one that is slow gives up its turn.
	turns, turnLength = 4, 5 * time.Second
	// timeout bounds the work on one battery.
	timeout = 5 * time.Minute
	// nameVariable stands for the tenant's name.
	nameVariable = "${SUBLET_TENANT}"
)

// Installer serves all tenants, which share its downloads.
type Installer struct {
	host      client.Reader
	turns     chan struct{}
	downloads singleflight.Group
	archives  *utilcache.LRUExpireCache
}

// NewInstaller reads the repositories' Secrets from host.
func NewInstaller(host client.Reader) *Installer {
	return &Installer{host: host, turns: make(chan struct{}, turns), archives: utilcache.NewLRUExpireCache(keptArchives)}
}

// battery is ready to be applied in one tenant.
type battery struct {
	v1alpha1.Battery
	digest  string
	objects []object
	// secretUID salts digest, which the tenant's users can read, against guessing the values from a Secret.
	secretUID types.UID
	// unreadable is what is wrong with its manifests or its Secret.
	unreadable error
}

func prepare(tenant string, spec *v1alpha1.Battery, secrets Secrets) battery {
	b := battery{Battery: *spec.DeepCopy()}
	b.Namespace, b.Manifests = cmp.Or(b.Namespace, metav1.NamespaceDefault), strings.ReplaceAll(b.Manifests, nameVariable, tenant)
	if b.Chart != nil && b.Chart.Values != nil {
		b.Chart.Values.Raw = []byte(strings.ReplaceAll(string(b.Chart.Values.Raw), nameVariable, tenant))
	}
	if b.unreadable = b.loadSecret(tenant, secrets); b.unreadable != nil {
		return b
	}
	encoded, err := json.Marshal(b.Battery)
	b.digest = fmt.Sprintf("%.16x", sha256.Sum256(append(encoded, b.secretUID...)))
	if err == nil {
		b.objects, err = parse(b.Manifests)
	}
	b.unreadable = b.protectError(err)
	return b
}

// Apply brings a tenant in line with its batteries, and writes nothing if they are as it last left them.
// One that fails keeps none of the others from being applied.
func (i *Installer) Apply(ctx context.Context, config *rest.Config, tenant string, specs []v1alpha1.Battery, secrets Secrets) (err error) {
	select {
	case i.turns <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	yield := sync.OnceFunc(func() { <-i.turns })
	defer yield()
	defer time.AfterFunc(turnLength, yield).Stop()
	defer func() { // Helm trusts its records, which the tenant can write.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("applying the batteries: %v", cause)
		}
	}()
	ctx, cancel := context.WithCancel(ctx) // Helm goes on in the background after a time-out.
	defer cancel()
	c, err := connect(ctx, config)
	if err != nil {
		return err
	}
	var all []battery
	for _, spec := range specs {
		all = append(all, prepare(tenant, &spec, secrets))
	}
	book, err := c.openLedger(ctx, all)
	if err != nil {
		return err
	}
	errs, confidential := []error{c.prune(ctx, book, all)}, map[string][]byte{}
	for _, b := range all {
		if b.unreadable == nil && slices.Contains(book.Applied, b.digest) {
			continue
		}
		err := i.applyOne(ctx, c, b)
		if _, isConfidential := errors.AsType[confidentialError](err); isConfidential {
			confidential[b.Name] = fmt.Appendf(nil, "%.4000s", err)
			err = fmt.Errorf("it failed; the error can quote secret data, so it is in the tenant's Secret kube-system/%s", errorsSecretName)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("battery %s: %w", b.Name, err))
			continue
		}
		book.Applied = append(book.Applied, b.digest)
		errs = append(errs, book.save(ctx))
	}
	return errors.Join(append(errs, c.saveConfidentialErrors(ctx, confidential))...)
}

func (i *Installer) applyOne(ctx context.Context, c *cluster, b battery) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := cmp.Or(b.unreadable, c.ensureNamespace(ctx, b.Namespace)); err != nil {
		return err
	}
	if b.Chart == nil {
		return b.protectError(c.applyAll(ctx, b.objects, b.Namespace))
	}
	archive, err := i.download(ctx, b.Chart)
	if err == nil {
		err = b.protectError(c.installChart(ctx, b, archive))
	}
	if err != nil {
		return fmt.Errorf("chart %s %s: %w", b.Chart.Name, b.Chart.Version, err)
	}
	return nil
}
