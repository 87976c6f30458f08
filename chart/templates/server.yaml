{{- if not .Values.standalone.enabled }}
{{- if ne .Release.Namespace "sublet-system" }}{{ fail "install the chart in the namespace sublet-system" }}{{ end }}
{{- $store := .Values.store }}{{ $kine := has $store.type (list "SQLite" "PostgreSQL") }}{{ $many := gt (int .Values.replicas) 1 }}
{{- $etcdTLS := and (eq $store.type "Etcd") $store.etcd.tlsSecret }}
{{- if and $many (ne $store.type "Etcd") }}{{ fail "more than one replica needs store.type Etcd" }}{{ end }}
{{- if and (eq $store.type "Etcd") (not $store.etcd.endpoints) }}{{ fail "store.type Etcd needs store.etcd.endpoints" }}{{ end }}
{{- /* Replicas cannot share the chart's ReadWriteOnce claim, so with no existingClaim each backs up to its data volume. */}}
{{- $backupVolume := and .Values.backups.enabled (or .Values.backups.existingClaim (not $many)) }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sublet
  namespace: sublet-system
spec:
  # With the default policy, a pod that never turns ready would block the upgrade that mends it.
  podManagementPolicy: Parallel
  serviceName: sublet
  replicas: {{ .Values.replicas }}
  {{- if $many }}
  # A replica takes its tenants back before the next one goes.
  minReadySeconds: 5
  {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/name: sublet}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sublet}
      annotations: {{ dict "sublet.dev/company-ca" (sha256sum .Values.companyCA) | merge (deepCopy .Values.podAnnotations) | toJson }}
    spec:
      serviceAccountName: sublet
      # The server forwards tenants' queries, and the host's DNS would answer with the host's Services.
      dnsPolicy: Default
      enableServiceLinks: false
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ dict "kubernetes.io/os" "linux" | merge (deepCopy .Values.nodeSelector) | toJson }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
      {{- range . }}
      - name: {{ quote . }}
      {{- end }}
      {{- end }}
      {{- if $many }}
      topologySpreadConstraints:
      - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app.kubernetes.io/name: sublet}}}
      {{- end }}
      securityContext: {{ include "sublet.podSecurity" . }}
      {{- if $kine }}
      # It takes no credentials, so it listens on a socket that no port-forward reaches.
      initContainers:
      - name: kine
        restartPolicy: Always
        image: {{ quote $store.kineImage }}
        args: [--listen-address=unix:///run/kine/socket, --metrics-bind-address=0, --watch-progress-notify-interval=1m]
        env:
        - name: KINE_ENDPOINT
          {{- if eq $store.type "SQLite" }}
          value: sqlite:///data/kine.db?_journal=WAL&_synchronous=FULL&_busy_timeout=30000&_txlock=immediate
          {{- else }}
          valueFrom:
            secretKeyRef: {name: {{ required "store.type PostgreSQL needs store.postgresql.urlSecret" $store.postgresql.urlSecret | quote }}, key: url}
          {{- end }}
        - {name: SQLITE_TMPDIR, value: /run/kine}
        resources: {requests: {cpu: 100m, memory: 128Mi}}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext: {{ include "sublet.containerSecurity" . }}
        volumeMounts: [{name: data, mountPath: /data}, {name: kine, mountPath: /run/kine}]
      {{- end }}
      containers:
      - name: sublet
        image: {{ quote .Values.image }}
        imagePullPolicy: {{ .Values.imagePullPolicy }}
        args:
        - serve
        - --in-cluster
        - --dir=/data
        - --advertise-address=$(POD_IP)
        - --metrics-port=8080
        {{- include "sublet.args" . | nindent 8 }}
        {{- if ne .Values.expose.type "PortForward" }}
        {{- with .Values.expose.domain }}
        - --domain={{ . }}
        {{- end }}
        {{- end }}
        {{- if $kine }}
        - --store-endpoints=unix:///run/kine/socket
        {{- else if eq $store.type "Etcd" }}
        - {{ join "," $store.etcd.endpoints | printf "--store-endpoints=%s" | quote }}
        {{- end }}
        {{- if $etcdTLS }}
        - --store-ca-file=/etcd/ca.crt
        - --store-cert-file=/etcd/tls.crt
        - --store-key-file=/etcd/tls.key
        {{- end }}
        {{- if .Values.dedicatedTenants }}
        - {{ printf "--image=%s" .Values.image | quote }}
        {{- range .Values.imagePullSecrets }}
        - {{ printf "--image-pull-secret=%s" . | quote }}
        {{- end }}
        {{- end }}
        {{- if $backupVolume }}
        - --backup-dir=/backups
        {{- else if not .Values.backups.enabled }}
        - --backup-dir=
        {{- end }}
        - --backup-every={{ .Values.backups.every }}
        - --backup-keep={{ .Values.backups.keep }}
        env:
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        {{- with .Values.proxy }}{{ if .https }}
        - {name: HTTPS_PROXY, value: {{ quote .https }}}
        - {name: NO_PROXY, value: {{ printf "$(KUBERNETES_SERVICE_HOST),%s" .noProxy | quote }}}
        {{- end }}{{ end }}
        {{- if .Values.companyCA }}
        - {name: SSL_CERT_DIR, value: /company-ca}
        {{- end }}
        ports:
        - {name: https, containerPort: 8443}
        - {name: metrics, containerPort: 8080}
        startupProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 1
          failureThreshold: 900
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          {{- if $many }}
          periodSeconds: 2
          timeoutSeconds: 2
          failureThreshold: 2
          {{- else }}
          timeoutSeconds: 5
          {{- end }}
        livenessProbe:
          httpGet: {path: /livez, port: metrics}
          timeoutSeconds: 10
          failureThreshold: 6
        resources: {{ toJson .Values.resources }}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext: {{ include "sublet.containerSecurity" . }}
        {{- if $many }}
        # Its Service stops sending it connections first.
        lifecycle: {preStop: {sleep: {seconds: 2}}}
        {{- end }}
        volumeMounts:
        - {name: data, mountPath: /data}
        {{- if $backupVolume }}
        - {name: backups, mountPath: /backups}
        {{- end }}
        {{- if .Values.companyCA }}
        - {name: company-ca, mountPath: /company-ca}
        {{- end }}
        {{- if $kine }}
        - {name: kine, mountPath: /run/kine}
        {{- else if $etcdTLS }}
        - {name: etcd, mountPath: /etcd}
        {{- end }}
      {{- if or $backupVolume .Values.companyCA $kine $etcdTLS }}
      volumes:
      {{- if $kine }}
      - {name: kine, emptyDir: {}}
      {{- else if $etcdTLS }}
      - name: etcd
        secret: {secretName: {{ quote $store.etcd.tlsSecret }}}
      {{- end }}
      {{- if $backupVolume }}
      - name: backups
        persistentVolumeClaim: {claimName: {{ .Values.backups.existingClaim | default "sublet-backups" | quote }}}
      {{- end }}
      {{- if .Values.companyCA }}
      - name: company-ca
        configMap: {name: sublet-company-ca}
      {{- end }}
      {{- end }}
  volumeClaimTemplates:
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: data}
    spec: {{ include "sublet.claim" .Values.storage }}
{{- if $many }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: sublet, namespace: sublet-system}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: sublet}
{{- end }}
{{- if .Values.companyCA }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: sublet-company-ca, namespace: sublet-system}
data: {ca.crt: {{ quote .Values.companyCA }}}
{{- end }}
{{- with .Values.backups }}{{ if and $backupVolume (not .existingClaim) }}
{{- /* A claim's class is immutable, so one that exists keeps its own. */}}
{{- $inherited := dig "spec" "storageClassName" $.Values.storage.className (lookup "v1" "PersistentVolumeClaim" "sublet-system" "sublet-backups") }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sublet-backups
  namespace: sublet-system
  annotations: {helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: "Prune=false,Delete=false"}
spec: {{ include "sublet.claim" (dict "size" .size "className" (.className | default $inherited)) }}
{{- end }}{{ end }}
{{- end }}
