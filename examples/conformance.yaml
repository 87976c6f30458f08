# A tenant that is trusted with all that Kubernetes' conformance suite does.
# Its pods can take over the nodes, so use it on a host that is yours alone.
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata:
  name: conformance
spec:
  isolation:
    podSecurity: privileged # host networking, host ports and host paths
    network: Open # pods connect to nodes' addresses
  classes:
    ownRuntimes: true
  nodes:
    show: All
    scheduler: Tenant # the suite creates, labels, taints and resizes nodes, and preempts pods
