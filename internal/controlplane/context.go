package controlplane

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

type (
	clusterKey struct{}
	// syncerKey marks the syncer's requests. A user name would not do: the
	// tenant's admin can impersonate any.
	syncerKey struct{}
)

func withCluster(ctx context.Context, c *Cluster) context.Context {
	return context.WithValue(ctx, clusterKey{}, c)
}

// clusterFrom fails on a context with no tenant. There is no default one.
func clusterFrom(ctx context.Context) (*Cluster, error) {
	c, ok := ctx.Value(clusterKey{}).(*Cluster)
	if !ok {
		return nil, apierrors.NewInternalError(errors.New("the request belongs to no tenant"))
	}
	return c, nil
}
