package server

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strings"
	"time"

	webhookv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/store"
)

// Health is what a running server has found out about its host. Its JSON passes between releases.
type Health struct {
	// Enforcement is the verdict of the pod that tests NetworkPolicies, and with them whether pods reach the server.
	Enforcement metav1.Condition `json:"Enforcement"`
	// Webhook is why the host's API server does not reach the server. It is empty if it does.
	Webhook string      `json:"Webhook"`
	Store   store.Usage `json:"Store"`
	// Backups is nil from a release that does not encrypt them.
	Backups *BackupHealth `json:"Backups,omitempty"`
	// Rollback describes a recent start on an older copy of the store.
	Rollback string `json:"Rollback,omitempty"`
	// Orphans describes what no Tenant owns, and OrphansError says why that is not known.
	Orphans      []string `json:"Orphans,omitempty"`
	OrphansError string   `json:"OrphansError,omitempty"`
}

func (s *server) health(ctx context.Context) Health {
	health := Health{Enforcement: s.tenants.Enforcement(), Store: s.data.Usage(), Backups: s.getBackupHealth(ctx), Rollback: s.tenants.DescribeRollback()}
	var err error
	if health.Orphans, err = s.tenants.ListOrphans(ctx); err != nil {
		health.OrphansError = err.Error()
	}
	if err := s.checkWebhook(ctx); err != nil {
		health.Webhook = err.Error()
	}
	return health
}

const echoName, echoHeard = "sublet-echo", "the echo was heard"

func echo() http.Handler {
	return &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response { return admission.Denied(echoHeard) })}
}

// checkWebhook has the host call the server about a dry run, through a configuration that matches nothing else.
func (s *server) checkWebhook(ctx context.Context) (err error) {
	_, reach := s.entrance.webhook("echo")
	marks := map[string]string{"sublet.dev/echo": rand.Text()}
	config := &webhookv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{GenerateName: echoName + "-"}, Webhooks: []webhookv1.ValidatingWebhook{{
		Name: "echo.sublet.dev", ClientConfig: reach("echo"), ObjectSelector: &metav1.LabelSelector{MatchLabels: marks},
		Rules:       []webhookv1.RuleWithOperations{{Operations: []webhookv1.OperationType{webhookv1.Create}, Rule: webhookv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}}}},
		SideEffects: new(webhookv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"}, TimeoutSeconds: new(int32(5)),
	}}}
	if err := s.live.Create(ctx, config); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.live.Delete(context.WithoutCancel(ctx), config)) }()
	// It is accepted until the host has read the configuration.
	err = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, 15*time.Second, true, func(ctx context.Context) (bool, error) {
		return false, s.live.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: v1alpha1.SystemNamespace, Name: echoName, Labels: marks}}, client.DryRunAll)
	})
	if strings.Contains(err.Error(), echoHeard) {
		return nil
	}
	return err
}
