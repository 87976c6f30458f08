---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: sharedloadbalancers.sublet.dev
spec:
  group: sublet.dev
  names:
    kind: SharedLoadBalancer
    listKind: SharedLoadBalancerList
    plural: sharedloadbalancers
    shortNames:
    - slb
    singular: sharedloadbalancer
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.address
      name: Address
      type: string
    - jsonPath: .status.summary
      name: Ports
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: SharedLoadBalancer claims ports on a load balancer that others
          use too.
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
            description: Spec is the ports, and the pods behind them.
            properties:
              affinity:
                description: Affinity puts the claim on the balancer of a claim in
                  this namespace with these labels.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              antiAffinity:
                description: AntiAffinity keeps it off the balancers of claims in
                  this namespace with these labels, and them off its own.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              externalTrafficPolicy:
                description: ExternalTrafficPolicy can only be Cluster.
                type: string
                x-kubernetes-validations:
                - message: 'only Cluster works: with Local, one health check stands
                    for all claims on a balancer, and traffic is dropped'
                  rule: self == 'Cluster'
              pool:
                default: default
                description: Pool names a LoadBalancerPool. In a tenant, the host's
                  admin chooses it. It cannot be changed.
                maxLength: 50
                type: string
                x-kubernetes-validations:
                - message: a claim never moves; make a new one in the other pool
                  rule: self == oldSelf
              ports:
                description: Ports are what the balancer listens on.
                items:
                  description: SharedPort is one port on a shared balancer.
                  properties:
                    name:
                      description: Name tells apart ports with no number that have
                        one targetPort.
                      maxLength: 63
                      type: string
                    port:
                      description: Port is the balancer's. If it is left out, one
                        is picked and kept.
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                    protocol:
                      default: TCP
                      description: Protocol is TCP or UDP.
                      enum:
                      - TCP
                      - UDP
                      type: string
                    targetPort:
                      anyOf:
                      - type: integer
                      - type: string
                      description: TargetPort is the pods', by number or name. It
                        defaults to the port.
                      x-kubernetes-int-or-string: true
                  type: object
                  x-kubernetes-validations:
                  - message: give a port, a targetPort or both
                    rule: has(self.port) || has(self.targetPort)
                maxItems: 100
                minItems: 1
                type: array
              selector:
                additionalProperties:
                  type: string
                description: Selector picks pods in this namespace by label.
                minProperties: 1
                type: object
              sessionAffinity:
                default: None
                description: SessionAffinity is as in a Service. Only claims that
                  agree on it share a balancer.
                enum:
                - None
                - ClientIP
                type: string
              sourceRanges:
                description: SourceRanges are the CIDRs that may connect. Only claims
                  that agree on them share a balancer.
                items:
                  maxLength: 43
                  type: string
                maxItems: 64
                type: array
              weight:
                default: 1
                description: Weight is how much of a balancer's capacity the claim
                  takes.
                format: int32
                minimum: 1
                type: integer
            required:
            - ports
            - selector
            type: object
          status:
            description: Status is where they can be reached.
            properties:
              address:
                description: Address is the balancer's IP, or on AWS its host name.
                type: string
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
              ports:
                description: Ports are those that the claim holds.
                items:
                  description: SharedPort is one port on a shared balancer.
                  properties:
                    name:
                      description: Name tells apart ports with no number that have
                        one targetPort.
                      maxLength: 63
                      type: string
                    port:
                      description: Port is the balancer's. If it is left out, one
                        is picked and kept.
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                    protocol:
                      default: TCP
                      description: Protocol is TCP or UDP.
                      enum:
                      - TCP
                      - UDP
                      type: string
                    targetPort:
                      anyOf:
                      - type: integer
                      - type: string
                      description: TargetPort is the pods', by number or name. It
                        defaults to the port.
                      x-kubernetes-int-or-string: true
                  type: object
                  x-kubernetes-validations:
                  - message: give a port, a targetPort or both
                    rule: has(self.port) || has(self.targetPort)
                type: array
              summary:
                description: Summary is the ports in one line.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
