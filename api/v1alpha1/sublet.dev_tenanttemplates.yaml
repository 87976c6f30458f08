---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: tenanttemplates.sublet.dev
spec:
  group: sublet.dev
  names:
    kind: TenantTemplate
    listKind: TenantTemplateList
    plural: tenanttemplates
    singular: tenanttemplate
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.tenant.mode
      name: Mode
      type: string
    - jsonPath: .spec.tenantsPerOwner
      name: Per Owner
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: TenantTemplate holds the settings of many Tenants. A change to
          it reaches them all.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            default: {}
            description: Spec is what the template's Tenants get.
            properties:
              tenant:
                default: {}
                description: |-
                  Tenant is a Tenant's spec, but for the fields that each has for itself. A `ttl` that is
                  added or lowered holds for new Tenants only.
                properties:
                  access:
                    description: Access is who may call the tenant's API, beside the
                      holders of its kubeconfig.
                    properties:
                      oidc:
                        description: |-
                          OIDC takes the tokens of the issuer that the server has been given. Their users and
                          groups start with `oidc:`, and have the rights that the tenant's RBAC gives them.
                        type: boolean
                      owners:
                        description: Owners are the tenant's admins, as the issuer
                          names them.
                        items:
                          description: Owner is a user or a group of the company's.
                          properties:
                            kind:
                              description: Kind is User or Group.
                              enum:
                              - User
                              - Group
                              type: string
                            name:
                              description: Name has no `oidc:` before it.
                              minLength: 1
                              type: string
                          required:
                          - kind
                          - name
                          type: object
                        maxItems: 64
                        type: array
                      rotation:
                        description: |-
                          Rotation revokes every kubeconfig, certificate and ServiceAccount token of the tenant
                          each time that it is raised. Running pods get new tokens, and keep working.
                        format: int64
                        minimum: 0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: 'owners are users of the OIDC issuer, so they need
                        oidc: true'
                      rule: '!has(self.owners) || has(self.oidc) && self.oidc'
                  audit:
                    default: None
                    description: |-
                      Audit is how much of each request goes into the tenant's audit log, on the server.
                      Secrets and tokens are never logged beyond Metadata.
                    enum:
                    - None
                    - Metadata
                    - Request
                    - RequestResponse
                    type: string
                  batteries:
                    description: Batteries are applied in the tenant in this order,
                      before it is Ready and whenever they change.
                    items:
                      description: |-
                        Battery is manifests or a Helm chart that a tenant comes with. In its manifests and
                        values, `${SUBLET_TENANT}` stands for the tenant's name.
                      properties:
                        chart:
                          description: Chart is installed as Helm does, with its hooks.
                          properties:
                            name:
                              description: Name is the chart's, in the repository.
                              minLength: 1
                              type: string
                            repository:
                              description: Repository is the URL of a Helm repository,
                                or starts with `oci://`.
                              pattern: ^(https?|oci)://[^@/]+(/.*)?$
                              type: string
                            secret:
                              description: Secret names one in `sublet-system` with
                                the repository's `username` and `password`, or its
                                `ca.crt`.
                              type: string
                            values:
                              description: Values are laid over the chart's own. Whoever
                                may list Tenants can read them.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            valuesFrom:
                              description: ValuesFrom takes more values, in YAML,
                                from a Secret, which other users cannot read. They
                                override `values`.
                              properties:
                                key:
                                  description: Key is the key in the Secret's data.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                                secret:
                                  description: Secret is the name of a Secret in `sublet-system`.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - key
                              - secret
                              type: object
                            version:
                              description: Version is an exact one, so that every
                                tenant gets the same.
                              pattern: ^v?[0-9][-+.0-9A-Za-z]*$
                              type: string
                            wait:
                              description: Wait holds back the next battery, and Ready,
                                until the chart's workloads are ready.
                              type: boolean
                          required:
                          - name
                          - repository
                          - version
                          type: object
                        manifests:
                          description: Manifests are objects in YAML or JSON, with
                            `---` between them. Whoever may list Tenants can read
                            them.
                          maxLength: 1048576
                          minLength: 1
                          type: string
                        manifestsFrom:
                          description: ManifestsFrom takes the manifests from a Secret,
                            which other users cannot read.
                          properties:
                            key:
                              description: Key is the key in the Secret's data.
                              maxLength: 253
                              pattern: ^[-._a-zA-Z0-9]+$
                              type: string
                            secret:
                              description: Secret is the name of a Secret in `sublet-system`.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                          required:
                          - key
                          - secret
                          type: object
                        name:
                          description: Name is also that of a chart's release.
                          maxLength: 53
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        namespace:
                          description: Namespace is for objects that name none, `default`
                            by default. It is made if it is missing.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: 'a battery has either manifests or a chart: set exactly
                          one of manifests, manifestsFrom and chart'
                        rule: '(has(self.manifests) ? 1 : 0) + (has(self.manifestsFrom)
                          ? 1 : 0) + (has(self.chart) ? 1 : 0) == 1'
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  classes:
                    description: Classes are the host's classes that the tenant sees
                      and may use.
                    properties:
                      device:
                        description: Device lists DeviceClasses, for resource claims.
                        items:
                          type: string
                        type: array
                      gateway:
                        description: Gateway lists GatewayClasses. Listing any gives
                          the tenant Gateways, HTTPRoutes and GRPCRoutes.
                        items:
                          type: string
                        type: array
                      ingress:
                        description: |-
                          Ingress lists IngressClasses. If it is empty, the tenant gets the host's default, or its only one.
                          GKE's `gce`, `gce-internal` and `gce-regional-external` need no IngressClass on the host.
                        items:
                          type: string
                        type: array
                      ownRuntimes:
                        description: |-
                          OwnRuntimes lets pods name a RuntimeClass that the tenant has made. They run with
                          the host's default runtime.
                        type: boolean
                      priority:
                        description: Priority lists PriorityClasses. Pods of any other
                          class run at the host's default priority.
                        items:
                          type: string
                        type: array
                      runtime:
                        description: Runtime lists RuntimeClasses.
                        items:
                          type: string
                        type: array
                      snapshot:
                        description: Snapshot lists VolumeSnapshotClasses. Listing
                          any gives the tenant the VolumeSnapshot API.
                        items:
                          type: string
                        type: array
                      storage:
                        description: Storage lists StorageClasses. If it is empty,
                          the tenant gets the host's default.
                        items:
                          type: string
                        type: array
                    type: object
                  containerDefaults:
                    default:
                      limits:
                        cpu: "1"
                        memory: 512Mi
                      requests:
                        cpu: 100m
                        memory: 128Mi
                    description: ContainerDefaults are given to containers that leave
                      out a request or a limit that the quota names.
                    properties:
                      limits:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: Limits are for a quota on limits. A container's
                          request raises its limit.
                        type: object
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: Requests are for a quota on requests, such as
                          `cpu` or `requests.memory`.
                        type: object
                    type: object
                  dedicated:
                    description: Dedicated describes the pod of a Dedicated tenant's
                      control plane.
                    properties:
                      image:
                        description: Image is a Sublet image, in place of the server's
                          own.
                        type: string
                      kubernetesVersion:
                        description: |-
                          KubernetesVersion is the minor version that the tenant's API has, whatever the host runs.
                          It defaults to the newest, and so rises with Sublet's. Once set, it cannot be lowered.
                        enum:
                        - "1.34"
                        - "1.35"
                        - "1.36"
                        - "1.37"
                        maxLength: 4
                        type: string
                        x-kubernetes-validations:
                        - message: the Kubernetes version cannot be lowered
                          rule: self >= oldSelf
                      resources:
                        description: |-
                          Resources are the pod's, and do not count toward the tenant's quota. By default it
                          asks for 50m of CPU and 128Mi of memory, and may use 2 CPUs and 2Gi.
                        properties:
                          limits:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: Limits are the most that it may use.
                            type: object
                          requests:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            description: Requests are what the pod is sure to get.
                            type: object
                        type: object
                      storage:
                        description: Storage holds the tenant's objects.
                        properties:
                          className:
                            description: ClassName is the volume's StorageClass, in
                              place of the host's default. It counts only when the
                              volume is made.
                            type: string
                          ephemeral:
                            description: |-
                              Ephemeral does without a volume. If the pod is deleted or evicted, the cluster starts
                              anew, and its pods and volumes are deleted. It cannot be changed.
                            type: boolean
                          size:
                            anyOf:
                            - type: integer
                            - type: string
                            description: Size is the volume's, 5Gi by default. Raising
                              it grows the volume, if its class can.
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  exports:
                    description: Exports make the tenant a deployment target of Argo
                      CD, Flux or Cluster API on the host.
                    items:
                      description: Export is a Secret on the host with an admin's
                        credential for the tenant. It goes with the Tenant.
                      properties:
                        format:
                          description: Format is the program that reads the Secret.
                            ArgoCD also makes a project for the tenant's owners.
                          enum:
                          - ArgoCD
                          - Flux
                          - ClusterAPI
                          type: string
                        labels:
                          additionalProperties:
                            type: string
                          description: Labels go on the Secret, such as for an ApplicationSet
                            to select.
                          type: object
                        namespace:
                          description: Namespace is where that program looks. It must
                            exist.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        repositories:
                          description: |-
                            Repositories are those that the Argo CD project may deploy from, with `*` as a wildcard,
                            beside those that the owners add to it.
                          items:
                            type: string
                          type: array
                      required:
                      - format
                      - namespace
                      type: object
                      x-kubernetes-validations:
                      - message: 'repositories needs format: ArgoCD'
                        rule: '!has(self.repositories) || self.format == ''ArgoCD'''
                    maxItems: 8
                    type: array
                    x-kubernetes-validations:
                    - message: two of these would be the same Secret; Flux also reads
                        the format ClusterAPI
                      rule: self.all(a, self.exists_one(b, a.__namespace__ == b.__namespace__
                        && (a.format == 'ArgoCD') == (b.format == 'ArgoCD')))
                  hostCRDs:
                    description: |-
                      HostCRDs names the host's CRDs that the tenant may use. Its objects reach the host by
                      the rules in sync.rules, or by built-in ones. A Gateway tenant has no rules, so operators
                      act on whatever its objects name, and it may read those that are cluster-scoped.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9-]+(\.[a-z0-9-]+){2,}$
                      type: string
                      x-kubernetes-validations:
                      - message: these are Sublet's own, or other tenants'
                        rule: '!self.endsWith(''.sublet.dev'')'
                    maxItems: 256
                    type: array
                  hostNamespace:
                    default: {}
                    description: HostNamespace describes the host namespace that Sublet
                      makes for the tenant's pods.
                    properties:
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels are kept on the namespace, for the host's
                          policies and cost reports.
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: Sublet sets the sublet.dev/ and pod-security.kubernetes.io/enforce
                            labels; use spec.isolation.podSecurity
                          rule: self.all(k, !k.startsWith('sublet.dev/') && !k.startsWith('pod-security.kubernetes.io/enforce'))
                      name:
                        description: |-
                          Name defaults to sublet-NAME. The namespace must not exist yet, and is deleted
                          with the Tenant. It cannot be changed.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: the host namespace's name cannot be changed
                      rule: has(self.name) == has(oldSelf.name) && (!has(self.name)
                        || self.name == oldSelf.name)
                  isolation:
                    default: {}
                    description: Isolation is the walls around the tenant's pods.
                      The tenant cannot relax them.
                    properties:
                      allowedRanges:
                        description: |-
                          AllowedRanges are CIDRs that isolated pods may reach as well, and that the
                          tenant's Endpoints may name.
                        items:
                          maxLength: 43
                          type: string
                          x-kubernetes-validations:
                          - message: must be a CIDR, such as 10.1.0.0/16
                            rule: isCIDR(self)
                        maxItems: 64
                        type: array
                      allowedServices:
                        description: |-
                          AllowedServices are host Services, as NAMESPACE/NAME, that isolated pods may reach
                          as well. The tenant's DNS knows each as `NAME.NAMESPACE.host`.
                        items:
                          pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?/[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                          type: string
                        maxItems: 64
                        type: array
                      network:
                        default: Isolated
                        description: |-
                          Network is where the tenant's pods may connect. Isolated allows the tenant's own
                          pods, API and DNS, and public addresses, and keeps other tenants' pods out; pods stay
                          Pending unless the host enforces NetworkPolicies. Open allows all but isolated tenants' pods.
                        enum:
                        - Isolated
                        - Open
                        type: string
                      podSecurity:
                        default: baseline
                        description: |-
                          PodSecurity is the Pod Security level that every pod must meet. A tenant with
                          privileged pods can take over the nodes that they run on.
                        enum:
                        - privileged
                        - baseline
                        - restricted
                        type: string
                      trustCachedImages:
                        description: |-
                          TrustCachedImages keeps each pod's imagePullPolicy where kubelets are older than 1.35, and so do not
                          verify pull credentials. The tenant can then run any image that is cached on a node, including another tenant's.
                        type: boolean
                    type: object
                  limits:
                    default: {}
                    description: Limits bound what the tenant may take of the server.
                    properties:
                      crds:
                        default: 1000
                        description: CRDs is how many CustomResourceDefinitions it
                          may have.
                        format: int32
                        minimum: 1
                        type: integer
                      dnsRate:
                        default: 5000
                        description: DNSRate is how many DNS queries a second are
                          answered. The rest are refused.
                        format: int32
                        minimum: 1
                        type: integer
                      fairRate:
                        default: 250
                        description: |-
                          FairRate is the requests a second that a tenant is slowed to while others are calling
                          too, after a burst of 20 seconds' worth. A write counts as three, and each 8 KiB sent or received as one more.
                        format: int32
                        minimum: 1
                        type: integer
                      hostWriteRate:
                        default: 500
                        description: |-
                          HostWriteRate is how many writes a second are sent to the host, after a burst of
                          five seconds' worth. The rest wait their turn.
                        format: int32
                        minimum: 1
                        type: integer
                      namespaces:
                        default: 200
                        description: Namespaces is how many a Gateway tenant may have.
                          Each is one on the host.
                        format: int32
                        minimum: 4
                        type: integer
                      objects:
                        default: 200000
                        description: Objects is how many objects the tenant may store,
                          with the 200 or so that it starts with.
                        format: int32
                        minimum: 1
                        type: integer
                      requestsInFlight:
                        default: 400
                        description: RequestsInFlight is how many API requests are
                          served at once, watches and streams aside.
                        format: int32
                        minimum: 1
                        type: integer
                      statefulSetReplicas:
                        default: 2000
                        description: |-
                          StatefulSetReplicas is the most replicas that one StatefulSet may have. Its controller holds every replica
                          in memory, so a replica counts once for each 8 KiB of its pod template and claim templates.
                        format: int32
                        minimum: 1
                        type: integer
                      storedMiB:
                        default: 512
                        description: |-
                          StoredMiB is the size of all the tenant's objects. The store keeps old versions
                          for ten minutes, so it is also how much may be written in that time, after a burst of twice as much.
                        format: int32
                        minimum: 1
                        type: integer
                      watches:
                        default: 5000
                        description: Watches is how many watches, followed logs, exec
                          sessions and proxies may be open.
                        format: int32
                        minimum: 1
                        type: integer
                    type: object
                  mode:
                    default: Virtual
                    description: |-
                      Mode is the kind of cluster. A Virtual tenant has its own API, RBAC, CRDs and
                      controllers, inside the shared server. A Dedicated tenant has the same in a pod of its
                      own. A Gateway tenant has a private view of the host's API. It cannot be changed.
                    enum:
                    - Virtual
                    - Dedicated
                    - Gateway
                    type: string
                  network:
                    default: {}
                    description: Network is how the tenant's Services are named and
                      reached.
                    properties:
                      annotations:
                        description: |-
                          Annotations are keys that pass from Services and Ingresses to their host copies,
                          beside the built-in list. A key that ends in `*` is a prefix. An object is denied if it has
                          an annotation that restricts access and does not pass.
                        items:
                          type: string
                        type: array
                      clusterDomain:
                        default: cluster.local
                        description: ClusterDomain ends the DNS names of the tenant's
                          Services. It cannot be changed.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      hosts:
                        description: |-
                          Hosts, if set, are the only host names that the tenant's Ingresses and routes may
                          use. `*.example.com` covers all names below it, and `*` also covers rules with no host.
                          Removing a name withdraws the Ingresses and routes that use it.
                        items:
                          type: string
                        type: array
                      loadBalancers:
                        description: |-
                          LoadBalancers lets Services of type LoadBalancer get one from the host. Without
                          it they stay pending.
                        type: boolean
                      sharedLoadBalancers:
                        description: SharedLoadBalancers gives the tenant the SharedLoadBalancer
                          API, and Services of the class `sublet.dev/shared`.
                        properties:
                          allServices:
                            description: AllServices also sends it the Services of
                              type LoadBalancer that name no class.
                            type: boolean
                          maxPorts:
                            default: 20
                            description: MaxPorts is how many the tenant may hold
                              in all.
                            format: int32
                            minimum: 1
                            type: integer
                          pool:
                            default: default
                            description: Pool takes the tenant's new claims.
                            type: string
                        type: object
                    type: object
                  nodes:
                    default:
                      scheduler: Host
                      show: InUse
                    description: Nodes is what the tenant sees of the host's nodes.
                    properties:
                      obfuscate:
                        description: |-
                          Obfuscate replaces the nodes' names, addresses, labels and capacity. Set it before
                          the tenant runs pods: those keep the node name that they have.
                        type: boolean
                      scheduler:
                        default: Host
                        description: |-
                          Scheduler places the tenant's pods. With Tenant, it has a scheduler of its own, and
                          may create, label, taint and resize nodes, in its own view only. That scheduler sees
                          no one else's pods, so use it on a dedicated pool.
                        enum:
                        - Host
                        - Tenant
                        type: string
                      selector:
                        additionalProperties:
                          type: string
                        description: Selector has the labels of the nodes to show.
                        type: object
                      show:
                        default: InUse
                        description: |-
                          Show picks the nodes that the tenant sees: none, those that its pods are on, or
                          also those of its pool that match the selector, or its whole pool.
                        enum:
                        - None
                        - InUse
                        - Selected
                        - All
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: 'selector goes with show: Selected'
                      rule: (self.show == 'Selected') == has(self.selector)
                    - message: 'a tenant''s own scheduler needs show: Selected or
                        All, and no obfuscation'
                      rule: self.scheduler == 'Host' || self.show in ['Selected',
                        'All'] && !(has(self.obfuscate) && self.obfuscate)
                  overrides:
                    description: Overrides has the fields of this spec that differ
                      from the template, as a JSON merge patch.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  owner:
                    description: Owner is a user of the host, who may get the tenant's
                      kubeconfig, and sleep, wake, rotate and delete it.
                    minLength: 1
                    type: string
                  placement:
                    description: Placement pins the tenant's pods to a pool of nodes.
                    properties:
                      nodeSelector:
                        additionalProperties:
                          type: string
                        description: NodeSelector is added to each new pod, and wins
                          over the pod's own.
                        type: object
                      tolerableTaints:
                        description: |-
                          TolerableTaints are keys of the host's taints that a pod may tolerate by itself, or
                          `*` for all. Those of `node.kubernetes.io/`, and of devices that it asks for, always are.
                        items:
                          type: string
                        type: array
                      tolerations:
                        description: Tolerations are added to each pod. The tenant
                          does not see the taints that they tolerate.
                        items:
                          description: |-
                            The pod this Toleration is attached to tolerates any taint that matches
                            the triple <key,value,effect> using the matching operator <operator>.
                          properties:
                            effect:
                              description: |-
                                Effect indicates the taint effect to match. Empty means match all taint effects.
                                When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                              type: string
                            key:
                              description: |-
                                Key is the taint key that the toleration applies to. Empty means match all taint keys.
                                If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                              type: string
                            operator:
                              description: |-
                                Operator represents a key's relationship to the value.
                                Valid operators are Exists, Equal, Lt, and Gt. Defaults to Equal.
                                Exists is equivalent to wildcard for value, so that a pod can
                                tolerate all taints of a particular category.
                                Lt and Gt perform numeric comparisons (requires feature gate TaintTolerationComparisonOperators).
                              type: string
                            tolerationSeconds:
                              description: |-
                                TolerationSeconds represents the period of time the toleration (which must be
                                of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default,
                                it is not set, which means tolerate the taint forever (do not evict). Zero and
                                negative values will be treated as 0 (evict immediately) by the system.
                              format: int64
                              type: integer
                            value:
                              description: |-
                                Value is the taint value the toleration matches to.
                                If the operator is Exists, the value should be empty, otherwise just a regular string.
                              type: string
                          type: object
                        type: array
                    type: object
                  protected:
                    description: Protected keeps the Tenant, and so its volumes, from
                      being deleted until this is taken off.
                    type: boolean
                  quota:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: |-
                      Quota limits the sum over all the tenant's namespaces, under the keys of a
                      ResourceQuota. The server's default limits apply to the resources that it does not name.
                    maxProperties: 128
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be one that a ResourceQuota counts, such
                        as pods, cpu, requests.nvidia.com/gpu or count/jobs.batch
                      rule: self.all(k, k.matches('^((requests.|limits.)?(cpu|memory|ephemeral-storage)|(requests.)?hugepages-.+|requests.storage|requests[.].+/.+|pods|services|services.nodeports|services.loadbalancers|secrets|configmaps|persistentvolumeclaims|replicationcontrollers|resourcequotas|count/[a-z0-9.-]+|.+.storageclass.storage.k8s.io/(requests.storage|persistentvolumeclaims)|.+.deviceclass.resource.k8s.io/devices)$'))
                  sleep:
                    description: Sleep is when the tenant goes to sleep by itself.
                      By default it never does.
                    properties:
                      after:
                        description: After puts the tenant to sleep when no user has
                          called it for this long, such as `30m`.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a time of 1s or more in hours, minutes
                            and seconds, such as 30m or 168h
                          rule: self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self)
                            >= duration('1s')
                      ignoredUsers:
                        description: |-
                          IgnoredUsers neither keep the tenant awake nor wake it. A ServiceAccount is
                          `system:serviceaccount:NAMESPACE:NAME`.
                        items:
                          type: string
                        type: array
                    type: object
                  sync:
                    description: Sync chooses what reaches the host.
                    properties:
                      disabled:
                        description: |-
                          Disabled lists kinds that stay in the tenant: PersistentVolumeClaim, Ingress,
                          NetworkPolicy, PodDisruptionBudget or EndpointSlice. Claims that are on the host stay there.
                        items:
                          description: SyncedKind is a kind whose syncing can be turned
                            off.
                          enum:
                          - PersistentVolumeClaim
                          - Ingress
                          - NetworkPolicy
                          - PodDisruptionBudget
                          - EndpointSlice
                          type: string
                        type: array
                      fromHost:
                        description: FromHost lists host objects that the tenant gets
                          a read-only copy of, and host Services that it gets a name
                          for.
                        items:
                          description: HostObject is an object of the host's that
                            a tenant is given.
                          properties:
                            from:
                              description: From is its NAMESPACE/NAME on the host,
                                or its NAME if it is cluster-scoped.
                              pattern: ^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?/)?[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$
                              type: string
                            resource:
                              description: Resource is `configmaps`, `secrets`, `services`,
                                or the name of a CRD.
                              maxLength: 253
                              pattern: ^(configmaps|secrets|services|[a-z0-9-]+(\.[a-z0-9-]+){2,})$
                              type: string
                            to:
                              description: To is the same in the tenant, and defaults
                                to From. The namespace `*` is every one.
                              pattern: ^((\*|[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)/)?[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$
                              type: string
                          required:
                          - from
                          - resource
                          type: object
                        maxItems: 64
                        type: array
                      hooks:
                        description: Hooks are called in this order before an object
                          is written, and may change or refuse it.
                        items:
                          description: Hook is a server that is sent an AdmissionReview
                            before an object is created or updated.
                          properties:
                            before:
                              description: |-
                                Before is which writes it sees: a Request to the tenant's API, a copy that goes
                                ToHost, or what the host gives ToTenant.
                              enum:
                              - Request
                              - ToHost
                              - ToTenant
                              type: string
                            failurePolicy:
                              default: Fail
                              description: FailurePolicy says what becomes of the
                                write when the hook gives no valid answer.
                              enum:
                              - Fail
                              - Ignore
                              type: string
                            name:
                              description: Name stands in messages.
                              maxLength: 63
                              minLength: 1
                              type: string
                            resources:
                              description: Resources are such as `pods`, `pods/status`
                                or `ingresses.networking.k8s.io`.
                              items:
                                pattern: ^[a-z0-9-]+(\.[a-z0-9-]+)*(/[a-z]+)?$
                                type: string
                              maxItems: 64
                              minItems: 1
                              type: array
                            secretName:
                              description: |-
                                SecretName names a Secret in sublet-system. Its `ca.crt` replaces the public
                                authorities, and its `key` signs the tenant's name for the hook to check.
                              pattern: ^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$
                              type: string
                            timeoutSeconds:
                              default: 10
                              description: TimeoutSeconds is how long a call may take.
                              format: int32
                              maximum: 30
                              minimum: 1
                              type: integer
                            url:
                              description: URL starts with `https://`.
                              maxLength: 2048
                              pattern: ^https://[^/?#\s]+\S*$
                              type: string
                          required:
                          - before
                          - name
                          - resources
                          - url
                          type: object
                        maxItems: 16
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      rules:
                        description: Rules say how the objects of hostCRDs reach the
                          host. One replaces the built-in rule for its CRD.
                        items:
                          description: SyncRule says how the objects of one of the
                            host's CRDs reach the host.
                          properties:
                            crd:
                              description: CRD is one of spec.hostCRDs.
                              maxLength: 253
                              type: string
                            fields:
                              description: Fields are all that an object may set.
                                Of those for one path, the first that applies counts.
                              items:
                                description: FieldRule says what some fields of a
                                  custom resource hold.
                                properties:
                                  as:
                                    description: As is what the fields hold, and so
                                      how they are translated.
                                    enum:
                                    - Copy
                                    - Refuse
                                    - Name
                                    - Namespace
                                    - Made
                                    - MadeMetadata
                                    - FromHost
                                    - Service
                                    - Host
                                    - ServiceOrHost
                                    - Labels
                                    - PodLabels
                                    - PodSelector
                                    type: string
                                  keep:
                                    description: Keep lists values that are copied
                                      as they are. Text followed by `*` is a prefix.
                                    items:
                                      type: string
                                    type: array
                                  optional:
                                    description: |-
                                      Optional leaves out a PodLabels or PodSelector that the tenant has left out.
                                      Otherwise the copy gets one, for the pods of the object's namespace.
                                    type: boolean
                                  paths:
                                    description: Paths lead to the fields, as in `spec.routes[].host`.
                                      `[]` is each item of a list, and `*` each value
                                      of a map.
                                    items:
                                      maxLength: 256
                                      type: string
                                    maxItems: 128
                                    minItems: 1
                                    type: array
                                  resource:
                                    description: 'Resource is what a Name, Made or
                                      FromHost field names: `secrets`, `configmaps`,
                                      or a CRD.'
                                    type: string
                                  seed:
                                    description: Seed gives the operator what the
                                      tenant already has under a Made name, as after
                                      a restore.
                                    type: boolean
                                  when:
                                    description: When limits this entry to some objects.
                                    properties:
                                      in:
                                        description: In has the values. `""` also
                                          stands for none.
                                        items:
                                          type: string
                                        minItems: 1
                                        type: array
                                      path:
                                        description: Path leads to the field.
                                        maxLength: 256
                                        type: string
                                    required:
                                    - in
                                    - path
                                    type: object
                                required:
                                - as
                                - paths
                                type: object
                              maxItems: 128
                              minItems: 1
                              type: array
                          required:
                          - crd
                          - fields
                          type: object
                        maxItems: 64
                        type: array
                        x-kubernetes-list-map-keys:
                        - crd
                        x-kubernetes-list-type: map
                    type: object
                  template:
                    description: |-
                      Template names a TenantTemplate, from which the server fills in the rest of this spec. Only
                      `overrides`, `owner`, `hostNamespace.name` and `access.rotation` stay the Tenant's own.
                    maxLength: 253
                    minLength: 1
                    type: string
                  templateApplied:
                    description: TemplateApplied is set by the server once it has
                      filled in the spec. Until then nothing starts.
                    type: boolean
                  ttl:
                    description: TTL deletes the tenant, with its volumes, this long
                      after it was created, such as `72h`.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a time of 1s or more in hours, minutes and
                        seconds, such as 30m or 168h
                      rule: self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self)
                        >= duration('1s')
                  unlimited:
                    description: Unlimited lists the keys of the server's default
                      quota that do not apply to this tenant, such as `pods`.
                    items:
                      description: ResourceName is the name identifying various resources
                        in a ResourceList.
                      type: string
                    maxItems: 128
                    type: array
                  workloadIdentities:
                    additionalProperties:
                      type: string
                    description: |-
                      WorkloadIdentities maps a tenant's ServiceAccount, as NAMESPACE/NAME, to one that
                      the admin has made in the host namespace. Its pods then run as that one on the
                      host, and get the cloud identity that goes with it.
                    type: object
                type: object
                x-kubernetes-validations:
                - message: template, templateApplied, owner, hostNamespace.name and
                    access.rotation are each Tenant's own
                  rule: '!(has(self.template) || has(self.templateApplied) || has(self.owner)
                    || self.?hostNamespace.?name.hasValue() || self.?access.?rotation.hasValue())'
                - message: 'sleep, sync and workloadIdentities need mode: Virtual
                    or Dedicated'
                  rule: '!has(self.mode) || self.mode != ''Gateway'' || !(has(self.sleep)
                    && has(self.sleep.after) || has(self.sync) || has(self.workloadIdentities))'
                - message: 'nodes.scheduler: Tenant and nodes.obfuscate need mode:
                    Virtual or Dedicated'
                  rule: '!has(self.mode) || self.mode != ''Gateway'' || self.nodes.scheduler
                    == ''Host'' && !(has(self.nodes.obfuscate) && self.nodes.obfuscate)'
                - message: 'classes.snapshot, classes.gateway and classes.ownRuntimes
                    need mode: Virtual or Dedicated; see hostCRDs'
                  rule: '!has(self.mode) || self.mode != ''Gateway'' || !has(self.classes)
                    || !(has(self.classes.snapshot) || has(self.classes.gateway) ||
                    has(self.classes.ownRuntimes))'
                - message: a protected Tenant cannot have a ttl
                  rule: '!has(self.ttl) || !has(self.protected) || !self.protected'
                - message: 'dedicated needs mode: Dedicated'
                  rule: '!has(self.dedicated) || self.mode == ''Dedicated'''
                - message: dedicated.storage.ephemeral cannot be changed
                  rule: self.?dedicated.?storage.?ephemeral.orValue(false) == oldSelf.?dedicated.?storage.?ephemeral.orValue(false)
                    || has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false)
                - fieldPath: .mode
                  message: a Tenant's mode cannot be changed
                  rule: '!has(self.mode) || self.mode == oldSelf.mode || has(oldSelf.template)
                    && !oldSelf.?templateApplied.orValue(false)'
                - fieldPath: .network.clusterDomain
                  message: the cluster domain cannot be changed
                  rule: '!has(self.network) || self.network.clusterDomain == oldSelf.network.clusterDomain
                    || has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false)'
                - message: 'a Tenant that has started needs templateApplied: true
                    beside its template'
                  rule: '!has(self.template) || self.?templateApplied.orValue(false)
                    || has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false)'
                - message: overrides needs a template
                  rule: '!has(self.overrides) || has(self.template)'
              tenantsPerOwner:
                default: 3
                description: |-
                  TenantsPerOwner is how many Tenants of this template a user may have by self-service.
                  Lowering it deletes none.
                format: int32
                minimum: 1
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
