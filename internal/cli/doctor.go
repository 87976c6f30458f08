package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	authorizationv1 "k8s.io/api/authorization/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	storageutil "k8s.io/kubernetes/pkg/apis/storage/util"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/server"
)

// The minor versions of Kubernetes that a host may have.
const oldestHost, newestHost = 34, 37

// doubt is the result of a check that could not tell, or whose failure does not keep Sublet from running.
type doubt struct{ error }

// doctor prints each check's result as it comes.
type doctor struct {
	*host
	cmd    *cobra.Command
	failed int
}

func (d *doctor) report(what string, err error) (passed bool) {
	if _, unsure := errors.AsType[doubt](err); unsure {
		say(d.cmd, "warn  %s: %s", what, err)
	} else if err != nil {
		d.failed++
		say(d.cmd, "FAIL  %s: %s", what, strings.Join(strings.Fields(err.Error()), " "))
	} else {
		say(d.cmd, "ok    %s", what)
	}
	return err == nil
}

func newDoctor(k *kubeconfigs) *cobra.Command {
	cmd := &cobra.Command{Use: "doctor", Short: "Check a host, and the server if it has one, and say how to mend what fails", Args: cobra.NoArgs}
	image := cmd.Flags().String("helper-image", server.DefaultHelperImage, "image with sh and nc, for testing NetworkPolicies on a host with no server")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		h, err := k.host()
		if err != nil {
			return err
		}
		d, ctx := &doctor{host: h, cmd: cmd}, cmd.Context()
		version, err := h.clientset.Discovery().ServerVersion()
		if err != nil {
			return h.explain(err)
		}
		d.report("The host's version", checkVersion(version.GitVersion))
		mayAll := d.report("Your rights", d.checkRights(ctx))
		d.report("Storage", d.checkStorage(ctx))
		_, noSecret := h.core.Secrets(v1alpha1.SystemNamespace).Get(ctx, v1alpha1.ServerSecret, metav1.GetOptions{})
		if _, noPod := h.serverPod(ctx); noSecret == nil || noPod == nil {
			d.checkServer(ctx, noPod == nil)
		} else if mayAll {
			d.report("NetworkPolicies are enforced", d.checkPolicies(ctx, *image))
			say(cmd, "The host has no server yet. Start one with 'sublet install --image IMAGE'.")
		}
		if d.failed > 0 {
			return fmt.Errorf("%s failed", count(d.failed, "check"))
		}
		return nil
	}
	return cmd
}

func checkVersion(text string) error {
	version, err := utilversion.ParseGeneric(text)
	switch {
	case err != nil:
		return doubt{err}
	case version.Minor() < oldestHost:
		return fmt.Errorf("it is %s; upgrade it to 1.%d or later", text, oldestHost)
	case version.Minor() > newestHost:
		return doubt{fmt.Errorf("it is %s, and this release knows up to 1.%d; upgrade Sublet", text, newestHost)}
	}
	return nil
}

func (d *doctor) checkRights(ctx context.Context) error {
	review, err := d.clientset.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "*", Group: "*", Resource: "*"},
	}}, metav1.CreateOptions{})
	if err == nil && !review.Status.Allowed {
		return errors.New("installing and running Sublet takes the host's admin; use a context with the role cluster-admin")
	}
	return err
}

func (d *doctor) checkStorage(ctx context.Context) error {
	classes, err := d.clientset.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err == nil && !slices.ContainsFunc(classes.Items, func(class storagev1.StorageClass) bool { return storageutil.IsDefaultAnnotation(class.ObjectMeta) }) {
		return doubt{errors.New("the host has no default StorageClass; mark one, or name one in the chart's storage.className and in each Tenant's spec.classes.storage")}
	}
	return err
}

func (d *doctor) checkServer(ctx context.Context, isPod bool) {
	if isPod && !d.report("The server's pod", d.serverState(ctx)) {
		return
	}
	var health server.Health
	var answer bytes.Buffer
	a, err := d.admin(d.cmd)
	if err == nil {
		err = cmp.Or(a.call(ctx, http.MethodGet, server.HealthPath, nil, &answer), json.Unmarshal(answer.Bytes(), &health))
	}
	if !d.report("The server answers", advise(err, "start it with 'sublet install' or 'sublet serve'")) {
		return
	}
	d.report("The endpoint, from here", checkEndpoint(ctx, *a))
	if health.Webhook != "" {
		err = errors.New(health.Webhook)
	}
	d.report("The host's API server reaches the server", advise(err, "let it connect to the server's TCP port, by default 8443; quotas and Gateway tenants need that"))
	d.report("Pods reach the server, and NetworkPolicies are enforced", checkEnforcement(health.Enforcement))
	d.report("The store has room", health.Store.Full())
	d.report("The store has not gone back in time", checkRollback(health))
	d.report("Every host namespace and all stored data have a Tenant", checkOrphans(health))
	d.checkBackups(health.Backups)
	d.report("Tenants", d.checkTenants(ctx))
	d.report("Dedicated tenants run the server's release", d.checkPinnedImages(ctx))
}

func advise(err error, advice string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w; %s", err, advice)
}

func checkEndpoint(ctx context.Context, a admin) error {
	if a.base = a.endpoint; a.base == "" {
		return doubt{errors.New("only a port-forward reaches it, which takes rights in " + v1alpha1.SystemNamespace + "; to hand out kubeconfigs, set the chart's expose.type")}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return advise(a.call(ctx, http.MethodGet, server.HealthPath, nil, io.Discard), "check that "+a.base+" leads to the server, with TLS passed through")
}

func checkEnforcement(verdict metav1.Condition) error {
	switch {
	case verdict.Status == metav1.ConditionTrue:
		return nil
	case verdict.Status == metav1.ConditionFalse:
		return errors.New(verdict.Message)
	case verdict.Reason == v1alpha1.ReasonProbeFailed:
		return advise(errors.New(verdict.Message), "check that nodes can pull that image, and that pods can connect to the server's ports from 20000 to 29999")
	}
	return doubt{errors.New(verdict.Message)}
}

func (d *doctor) checkTenants(ctx context.Context) error {
	tenants, err := d.tenants.List(ctx, metav1.ListOptions{})
	broken := slices.DeleteFunc(tenants.Items, func(tenant v1alpha1.Tenant) bool {
		return readiness(&tenant).Status != metav1.ConditionFalse || tenant.DeletionTimestamp != nil
	})
	if len(broken) > 0 {
		return fmt.Errorf("%d not ready, such as %s: %s", len(broken), broken[0].Name, readiness(&broken[0]).Message)
	}
	return err
}
