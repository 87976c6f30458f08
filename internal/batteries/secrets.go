package batteries

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// errorsSecretName is the Secret in the tenant's kube-system that has each confidentialError, by battery name.
const errorsSecretName = "sublet-battery-errors"

// Secrets are the host Secrets that a tenant's batteries read their manifests and values from.
type Secrets struct {
	Namespace string
	// ByName has no entry for a Secret that does not exist.
	ByName map[string]Secret
}

// Secret is the part of a host Secret that batteries depend on.
type Secret struct {
	UID  types.UID
	Data map[string][]byte
}

// confidentialError can quote the contents of a Secret. It must not reach the Tenant's status, which other users can read.
type confidentialError struct{ error }

// ListSecretNames returns the names of the Secrets that specs refer to in manifestsFrom and valuesFrom.
func ListSecretNames(specs []v1alpha1.Battery) (names []string) {
	for _, spec := range specs {
		if reference := getSecretReference(&spec); reference != nil && !slices.Contains(names, reference.Secret) {
			names = append(names, reference.Secret)
		}
	}
	return names
}

func getSecretReference(spec *v1alpha1.Battery) *v1alpha1.SecretKeyReference {
	if spec.Chart != nil {
		return spec.Chart.ValuesFrom
	}
	return spec.ManifestsFrom
}

// loadSecret puts the referenced data, if any, into b.Manifests or b.Chart.Values.
func (b *battery) loadSecret(tenant string, secrets Secrets) error {
	reference := getSecretReference(&b.Battery)
	if reference == nil {
		return nil
	}
	secret, exists := secrets.ByName[reference.Secret]
	if !exists {
		return fmt.Errorf("the Secret %s/%s does not exist", secrets.Namespace, reference.Secret)
	}
	text := strings.TrimPrefix(string(secret.Data[reference.Key]), "\ufeff")
	if strings.TrimSpace(text) == "" {
		return fmt.Errorf("the Secret %s/%s has no data under the key %q", secrets.Namespace, reference.Secret, reference.Key)
	}
	b.secretUID, text = secret.UID, strings.ReplaceAll(text, nameVariable, tenant)
	if b.Chart == nil {
		b.Manifests = text
		return nil
	}
	return b.protectError(mergeValues(b.Chart, []byte(text)))
}

// mergeValues merges overrides, in YAML, over chart.Values, as a later values file does in Helm.
func mergeValues(chart *v1alpha1.Chart, overrides []byte) error {
	if chart.Values == nil {
		chart.Values = &runtime.RawExtension{}
	}
	base, err := common.ReadValues(chart.Values.Raw)
	if err != nil {
		return err
	}
	overlay, err := common.ReadValues(overrides)
	if err != nil {
		return fmt.Errorf("parsing valuesFrom: %w", err)
	}
	chart.Values.Raw, err = json.Marshal(loader.MergeMaps(base, overlay))
	return err
}

// protectError makes err a confidentialError if b has data from a Secret.
func (b *battery) protectError(err error) error {
	if err == nil || getSecretReference(&b.Battery) == nil {
		return err
	}
	return confidentialError{err}
}

// saveConfidentialErrors keeps messages in errorsSecretName, and deletes that Secret if there are none.
func (c *cluster) saveConfidentialErrors(ctx context.Context, messages map[string][]byte) error {
	secrets := c.typed.CoreV1().Secrets(metav1.NamespaceSystem)
	stored, err := secrets.Get(ctx, errorsSecretName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && len(messages) == 0:
		return nil
	case apierrors.IsNotFound(err):
		_, err = secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: errorsSecretName}, Data: messages}, metav1.CreateOptions{})
	case err != nil:
	case len(messages) == 0:
		err = secrets.Delete(ctx, errorsSecretName, metav1.DeleteOptions{})
	case !maps.EqualFunc(stored.Data, messages, bytes.Equal):
		stored.Data = messages
		_, err = secrets.Update(ctx, stored, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing the Secret kube-system/%s: %w", errorsSecretName, err)
	}
	return nil
}
