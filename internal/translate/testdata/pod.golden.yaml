metadata:
  annotations:
    downward.sublet.dev/metadata-labels-6kdqfsa6f3xo: |-
      app="web"
      app.kubernetes.io/instance="tracked-by-argo"
    downward.sublet.dev/metadata-name-7v22juclqyz3: web.0
    sublet.dev/name: web.0
    sublet.dev/namespace: production
    sublet.dev/sent-resources: pqdq67b2asol
    sublet.dev/sent-spec: qv3x2cas4yoj
    sublet.dev/uid: 11111111-2222-3333-4444-555555555555
  labels:
    label.sublet.dev/app-kubernetes-io-instance-sa44knihy67b: tracked-by-argo
    label.sublet.dev/app-ufzm5xfoi5du: web
    namespace.sublet.dev/team-zkfsfug3qorc: payments
    sublet.dev/name: web.0
    sublet.dev/namespace: production
    sublet.dev/tenant: team-a
  name: web-0-production-vgjy6d2m3r66
  namespace: sublet-team-a
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchFields:
          - key: metadata.name
            operator: In
            values:
            - node1
  automountServiceAccountToken: false
  containers:
  - env:
    - name: KUBERNETES_SERVICE_HOST
      value: 10.96.0.44
    - name: KUBERNETES_SERVICE_PORT
      value: "443"
    - name: KUBERNETES_PORT_443_TCP
      value: tcp://10.96.0.44:443
    - name: KUBERNETES_PORT_443_TCP_PROTO
      value: tcp
    - name: KUBERNETES_PORT_443_TCP_PORT
      value: "443"
    - name: KUBERNETES_PORT_443_TCP_ADDR
      value: 10.96.0.44
    - name: KUBERNETES_PORT
      value: mine
    - name: NAME
      valueFrom:
        fieldRef:
          fieldPath: metadata.annotations['downward.sublet.dev/metadata-name-7v22juclqyz3']
    - name: NODE
      valueFrom:
        fieldRef:
          fieldPath: spec.nodeName
    - name: PASSWORD
      valueFrom:
        secretKeyRef:
          key: config
          name: sublet-kubeconfig-production-mtespo57ugwu
    envFrom:
    - configMapRef:
        name: settings-production-w3wzj5cf66b7
    image: nginx
    name: main
    resources: {}
  dnsConfig:
    nameservers:
    - 10.96.0.53
    options:
    - name: ndots
      value: "5"
    searches:
    - production.svc.cluster.local
    - svc.cluster.local
    - cluster.local
    - example.com
  dnsPolicy: None
  enableServiceLinks: false
  hostname: web-0
  hostnameOverride: web.0
  imagePullSecrets:
  - name: registry-production-324iuedjei3g
  serviceAccountName: sublet-workload
  volumes:
  - name: api
    projected:
      sources:
      - secret:
          items:
          - key: yvcegm6oxsyl
            path: token
          name: web-0-token-production-wswcjfl43f3j
      - configMap:
          name: kube-root-ca-crt-production-jgwftzhus7nx
      - downwardAPI:
          items:
          - fieldRef:
              fieldPath: metadata.annotations['downward.sublet.dev/metadata-labels-6kdqfsa6f3xo']
            path: labels
status: {}
