# A cluster for each pull request. CI, as the ServiceAccount below and with no other rights, runs:
#
#   sublet create pr-42 --template pull-request
#   kubectl apply -f deploy/
#   sublet delete pr-42 --yes
apiVersion: sublet.dev/v1alpha1
kind: TenantTemplate
metadata:
  name: pull-request
spec:
  tenantsPerOwner: 20
  tenant:
    quota: {cpu: "4", memory: 8Gi, pods: "30"}
    sleep: {after: 30m}
    ttl: 72h
    batteries:
    - name: preview
      manifests: |
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: preview}
        data: {host: "${SUBLET_TENANT}.preview.example.com"}
    - name: database
      manifestsFrom: {secret: pull-request-database, key: manifests.yaml}
---
# Every self-service user can read the template, but not this Secret. Create it with your secret manager, not from Git.
apiVersion: v1
kind: Secret
metadata: {name: pull-request-database, namespace: sublet-system}
stringData:
  manifests.yaml: |
    apiVersion: v1
    kind: Secret
    metadata: {name: database}
    stringData: {database: "${SUBLET_TENANT}", password: replace-me}
---
apiVersion: v1
kind: Namespace
metadata:
  name: ci
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: runner, namespace: ci}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pull-request-clusters
rules:
- {apiGroups: [sublet.dev], resources: [tenants], verbs: [create, get, list, watch]}
- {apiGroups: [sublet.dev], resources: [tenanttemplates], resourceNames: [pull-request], verbs: [get, use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pull-request-clusters
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pull-request-clusters}
subjects: [{kind: ServiceAccount, name: runner, namespace: ci}]
