metadata:
  namespace: production
  name: web.0
  uid: 11111111-2222-3333-4444-555555555555
  labels: {app: web, app.kubernetes.io/instance: tracked-by-argo}
  annotations: {argocd.argoproj.io/tracking-id: tracked}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: web, uid: x}]
spec:
  serviceAccountName: builder
  priorityClassName: system-node-critical
  priority: 2000001000
  nodeName: node1
  dnsPolicy: ClusterFirst
  dnsConfig: {searches: [example.com]}
  imagePullSecrets: [{name: registry}]
  containers:
    - name: main
      image: nginx
      envFrom: [{configMapRef: {name: settings}}]
      env:
        - {name: KUBERNETES_PORT, value: mine}
        - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: PASSWORD, valueFrom: {secretKeyRef: {name: sublet-kubeconfig, key: config}}}
  volumes:
    - name: api
      projected:
        sources:
          - serviceAccountToken: {path: token, audience: vault, expirationSeconds: 600}
          - configMap: {name: kube-root-ca.crt}
          - downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}
