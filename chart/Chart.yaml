apiVersion: v2
name: sublet
description: Gives each team or CI run a Kubernetes cluster of its own, on this one.
version: 0.1.0
kubeVersion: ">=1.34.0-0"
