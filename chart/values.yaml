# The server's image, as built by "make image". It is required.
image: ""
imagePullPolicy: IfNotPresent
# Names of Secrets in sublet-system.
imagePullSecrets: []
# An image with sh, awk, hostname and nc. Nodes must be able to pull it with no Secret.
helperImage: busybox:1.37

expose:
  # PortForward, NodePort, LoadBalancer, or Ingress for a controller that passes TLS through.
  type: PortForward
  # The name for kubeconfigs. Ingress needs one; the others find their address without.
  domain: ""
  # By default the host picks one.
  nodePort: 0
  # These go on the Ingress, or else on the Service.
  annotations: {}
  ingressClassName: ""
  loadBalancerSourceRanges: []

# More than one needs store.type Etcd.
replicas: 1
# Where tenants' objects are kept. To change it, back the server up first, and restore that after.
store:
  # Embedded, Etcd, or through kine SQLite or PostgreSQL.
  type: Embedded
  etcd:
    endpoints: []
    # A Secret in sublet-system with ca.crt, tls.crt and tls.key.
    tlsSecret: ""
  postgresql:
    # A Secret in sublet-system whose key "url" is postgres://USER:PASSWORD@HOST/DATABASE.
    urlSecret: ""
  kineImage: rancher/kine:v0.17.6

# The volume of each replica, for an embedded or SQLite store and for audit logs. It stays when the chart is uninstalled. To grow it, edit the claim.
storage:
  size: 20Gi
  className: ""

# Encrypted backups go to a volume of their own, which stays too. "sublet install" saves their key; after Helm, run "sublet server export-key".
backups:
  enabled: true
  every: 24h
  # For each tenant.
  keep: 7
  size: 20Gi
  # By default storage.className.
  className: ""
  # A claim of yours in sublet-system, such as one on other storage than the store's. Replicas must all be able to mount it.
  # With several replicas and no claim, each keeps backups on its own volume.
  existingClaim: ""

# The company's OpenID provider, for Tenants with spec.access.oidc.
oidc:
  issuerURL: ""
  clientID: ""
  usernameClaim: email
  groupsClaim: groups

# Gateway tenants need the server to grant roles and to impersonate, which makes it the host's admin.
gatewayTenants: true
# Dedicated tenants need it to grant roles too.
dedicatedTenants: true
# Limits on the resources that a Tenant's quota does not name, laid over the built-in ones.
defaultQuota: {}

# The server calls nothing outside the host but the OIDC issuer, hooks, chart repositories and its store.
proxy:
  https: ""
  # It must cover the host's API and pods.
  noProxy: 10.0.0.0/8,100.64.0.0/10,172.16.0.0/12,192.168.0.0/16,fc00::/7,.svc
# Certificates in PEM, trusted beside the public ones.
companyCA: ""

# Installs one virtual cluster in the release's namespace, in place of the server. It needs no right outside it.
standalone:
  enabled: false
  # A Tenant's spec.
  spec: {}
  # Adds rights that a namespace's "admin" role lacks: for debug containers, resizing, readiness gates, the tenant's own endpoints, and metrics.
  moreRights: false

monitoring:
  # These two need the Prometheus operator's CRDs.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  labels: {}

resources:
  requests: {cpu: 250m, memory: 512Mi}
logLevel: 0
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
