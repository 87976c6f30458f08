---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: loadbalancerpools.sublet.dev
spec:
  group: sublet.dev
  names:
    kind: LoadBalancerPool
    listKind: LoadBalancerPoolList
    plural: loadbalancerpools
    shortNames:
    - lbp
    singular: loadbalancerpool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.provider
      name: Provider
      type: string
    - jsonPath: .spec.capacity
      name: Capacity
      type: integer
    - jsonPath: .spec.maxBalancers
      name: Max Balancers
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: LoadBalancerPool describes load balancers that claims share.
          They are made on demand, in sublet-system.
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
            description: Spec is what the balancers are like, and who may use them.
            properties:
              annotations:
                additionalProperties:
                  type: string
                description: Annotations go on each balancer's Service, over the provider's
                  own.
                type: object
              capacity:
                default: 5
                description: Capacity is the claims on one balancer, by weight.
                format: int32
                maximum: 200
                minimum: 1
                type: integer
              loadBalancerClass:
                description: LoadBalancerClass replaces the provider's own on new
                  balancers.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: a balancer cannot be a claim
                  rule: self != 'sublet.dev/shared'
              maxBalancers:
                default: 10
                description: MaxBalancers is how many the pool may have.
                format: int32
                minimum: 0
                type: integer
              namespaceSelector:
                description: |-
                  NamespaceSelector picks the host namespaces whose new claims are taken. By default all are.
                  A tenant also needs `spec.network.sharedLoadBalancers`.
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
              ports:
                default:
                  from: 1
                  to: 65535
                description: Ports are the numbers that claims may have. They cannot
                  be changed.
                properties:
                  from:
                    description: From is the lowest.
                    format: int32
                    minimum: 1
                    type: integer
                  to:
                    description: To is the highest.
                    format: int32
                    maximum: 65535
                    type: integer
                required:
                - from
                - to
                type: object
                x-kubernetes-validations:
                - message: a pool's ports cannot be changed
                  rule: self == oldSelf
                - message: from must not be above to
                  rule: self.from <= self.to
              provider:
                default: Generic
                description: Provider is what makes the host's load balancers. It
                  cannot be changed.
                enum:
                - Generic
                - AWS
                - GKE
                - Azure
                - IBM
                type: string
                x-kubernetes-validations:
                - message: a pool's provider cannot be changed
                  rule: self == oldSelf
              removeEmptyAfter:
                default: 10m
                description: RemoveEmptyAfter is how long a balancer stands with no
                  claim.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a time in hours, minutes and seconds, such as 10m
                  rule: self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self)
                    >= duration('0s')
              singleProtocol:
                default: false
                description: SingleProtocol keeps TCP and UDP on separate balancers,
                  for hosts that cannot mix them. It cannot be changed.
                type: boolean
                x-kubernetes-validations:
                - message: singleProtocol cannot be changed
                  rule: self == oldSelf
              strategy:
                default: Pack
                description: 'Strategy picks among the balancers with room: Pack the
                  fullest, Spread the emptiest.'
                enum:
                - Pack
                - Spread
                type: string
            type: object
        type: object
        x-kubernetes-validations:
        - message: a pool's name starts with a letter, and has at most 50 characters
            and no dots
          rule: self.metadata.name.matches('^[a-z][-a-z0-9]{0,49}$')
    served: true
    storage: true
    subresources: {}
