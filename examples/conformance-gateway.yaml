# A Gateway tenant that is trusted with what Kubernetes' conformance suite does, as far as the mode allows.
# Its pods can take over the nodes, so use it on a host that is yours alone.
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata:
  name: conformance
spec:
  mode: Gateway
  isolation:
    podSecurity: privileged # host networking, host ports and host paths
    network: Open # pods connect to nodes' addresses
    allowedRanges: [0.0.0.0/0] # endpoints name made-up addresses
  classes:
    device: ["*"]
  network:
    hosts: ["*"] # an Ingress has a default backend
  placement:
    tolerableTaints: ["*"]
  nodes:
    show: All
