---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: tenants.sublet.dev
spec:
  group: sublet.dev
  names:
    kind: Tenant
    listKind: TenantList
    plural: tenants
    singular: tenant
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.hostNamespace
      name: Host Namespace
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.kubernetesVersion
      name: Version
      priority: 1
      type: string
    - jsonPath: .status.endpoint
      name: Endpoint
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Tenant is a Kubernetes cluster whose pods run on this one. An
          empty spec is valid.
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
            description: Spec is what the host's admin grants the tenant.
            properties:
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
                  rule: has(self.name) == has(oldSelf.name) && (!has(self.name) ||
                    self.name == oldSelf.name)
              isolation:
                default: {}
                description: Isolation is the walls around the tenant's pods. The
                  tenant cannot relax them.
                properties:
                  network:
                    default: Isolated
                    description: |-
                      Network is where the tenant's pods may connect. Isolated allows the tenant's own
                      pods, API and DNS, and public addresses; it needs a host that enforces
                      NetworkPolicies. Open allows everything.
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
                type: object
              mode:
                default: Virtual
                description: |-
                  Mode is the kind of cluster. A Virtual tenant has its own API, RBAC, CRDs and
                  controllers, inside the shared server. It cannot be changed.
                enum:
                - Virtual
                type: string
                x-kubernetes-validations:
                - message: a Tenant's mode cannot be changed
                  rule: self == oldSelf
            type: object
          status:
            description: Status is what the server has made of it.
            properties:
              conditions:
                description: Conditions holds Ready, whose message names the cause
                  when it is false.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              endpoint:
                description: Endpoint is the URL in the tenant's kubeconfig.
                type: string
              hostNamespace:
                description: |-
                  HostNamespace holds the tenant's pods and the Secret sublet-kubeconfig. It is set
                  once the tenant has data in the server's store.
                type: string
              kubernetesVersion:
                description: KubernetesVersion is the version of the tenant's API.
                type: string
            type: object
        type: object
        x-kubernetes-validations:
        - message: a Tenant's name has at most 56 characters and no dots
          rule: size(self.metadata.name) <= 56 && !self.metadata.name.contains('.')
    served: true
    storage: true
    subresources:
      status: {}
