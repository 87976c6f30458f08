# The host's one controller for Ingresses and Gateways, at 10.96.0.80.
apiVersion: v1
kind: ServiceAccount
metadata: {name: traefik, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "testbed:traefik"}
rules:
  - apiGroups: ["", discovery.k8s.io, networking.k8s.io, gateway.networking.k8s.io]
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io, gateway.networking.k8s.io]
    resources: ["*/status"]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "testbed:traefik"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "testbed:traefik"}
subjects: [{kind: ServiceAccount, name: traefik, namespace: kube-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: traefik, namespace: kube-system}
spec:
  selector: {matchLabels: {app: traefik}}
  template:
    metadata: {labels: {app: traefik}}
    spec:
      serviceAccountName: traefik
      containers:
        - name: traefik
          image: example.com/addons/traefik:latest
          args:
            - --global.checknewversion=false
            - --entrypoints.web.address=:80
            - --providers.kubernetesingress.ingressendpoint.ip=10.96.0.80
            - --providers.kubernetesgateway.statusaddress.ip=10.96.0.80
          readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1}
          # This build of Traefik is not static, and its image has nothing else.
          volumeMounts:
            - {name: usr, mountPath: /lib, subPath: lib, readOnly: true}
            - {name: usr, mountPath: /lib64, subPath: lib64, readOnly: true}
      volumes: [{name: usr, hostPath: {path: /usr}}]
---
apiVersion: v1
kind: Service
metadata: {name: traefik, namespace: kube-system}
spec:
  clusterIP: 10.96.0.80
  selector: {app: traefik}
  ports: [{port: 80}]
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: traefik
  annotations: {ingressclass.kubernetes.io/is-default-class: "true"}
spec: {controller: traefik.io/ingress-controller}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: traefik}
spec: {controllerName: traefik.io/gateway-controller}
