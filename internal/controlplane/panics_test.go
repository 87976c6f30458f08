package controlplane

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// This loop is the one that upstream's controllers run their workers in.
func TestAControllersPanicStopsOnlyItsCluster(t *testing.T) {
	PrepareProcess()
	broken, other := &Cluster{}, &Cluster{}
	for _, c := range []*Cluster{broken, other} {
		c.ctx, c.stop = context.WithCancelCause(withCluster(klog.NewContext(t.Context(), logr.Discard()), c))
	}
	wait.UntilWithContext(broken.ctx, func(context.Context) { panic("a bug") }, time.Second)
	if cause := context.Cause(broken.ctx); !strings.Contains(cause.Error(), "a bug") || other.ctx.Err() != nil {
		t.Errorf("one ended with %v, and the other with %v", cause, other.ctx.Err())
	}
}
