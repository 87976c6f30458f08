package quota

import (
	"context"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// notFoundClient has no objects.
type notFoundClient struct{ client.WithWatch }

func (notFoundClient) Get(_ context.Context, key client.ObjectKey, _ client.Object, _ ...client.GetOption) error {
	return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
}

// A Gateway tenant's writes must not be unlimited until its deleted quota is created again.
func TestAdmitFailsWithoutItsQuota(t *testing.T) {
	webhook := &Webhook{Config: Config{Live: notFoundClient{}}, cached: notFoundClient{}}
	if err := webhook.Admit(t.Context(), "tenant.a", admission.Request{}); !apierrors.IsNotFound(err) {
		t.Errorf("got %v, expected NotFound", err)
	}
}
