package controllers

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/kubernetes/pkg/controller/endpoint"
	"k8s.io/kubernetes/pkg/controller/endpointslice"
	"k8s.io/kubernetes/pkg/controller/endpointslicemirroring"
	"k8s.io/kubernetes/pkg/controller/servicecidrs"
)

// These are kube-controller-manager's defaults.
const (
	endpointsPerSlice         = 100
	mirroredEndpointsPerSlice = 1000
)

func networking() []controller {
	return []controller{
		{"endpoints", []string{"services"}, func(ctx context.Context, e *Environment) (runner, error) {
			core := e.Informers.Core().V1()
			return endpoint.NewEndpointController(ctx, core.Pods(), core.Services(), core.Endpoints(), e.Client, 0), nil
		}},
		{"endpointslice", []string{"services"}, func(ctx context.Context, e *Environment) (runner, error) {
			core := e.Informers.Core().V1()
			return endpointslice.NewController(ctx, core.Pods(), core.Services(), everyNode{core.Nodes()}, e.Informers.Discovery().V1().EndpointSlices(), endpointsPerSlice, e.Client, 0), nil
		}},
		{"endpointslice-mirroring", []string{"endpoints"}, func(ctx context.Context, e *Environment) (runner, error) {
			core := e.Informers.Core().V1()
			return endpointslicemirroring.NewController(ctx, core.Endpoints(), e.Informers.Discovery().V1().EndpointSlices(), core.Services(), mirroredEndpointsPerSlice, e.Client, 0), nil
		}},
		{"service-cidr", []string{"servicecidrs.networking.k8s.io"}, func(ctx context.Context, e *Environment) (runner, error) {
			network := e.Informers.Networking().V1()
			return servicecidrs.NewController(ctx, network.ServiceCIDRs(), network.IPAddresses(), e.Client), nil
		}},
	}
}

// everyNode finds any node. The EndpointSlice controller leaves out a pod whose
// node it cannot find, and the admin may have hidden the nodes.
type everyNode struct{ coreinformers.NodeInformer }

func (e everyNode) Lister() corelisters.NodeLister { return everyNodeLister{e.NodeInformer.Lister()} }

type everyNodeLister struct{ corelisters.NodeLister }

func (e everyNodeLister) Get(name string) (*corev1.Node, error) {
	node, err := e.NodeLister.Get(name)
	if apierrors.IsNotFound(err) {
		return &corev1.Node{}, nil
	}
	return node, err
}
