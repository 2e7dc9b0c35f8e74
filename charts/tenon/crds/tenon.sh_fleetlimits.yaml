# Generated from crates/api by `UPDATE_CRDS=1 cargo test -p tenon-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetlimits.tenon.sh
spec:
  group: tenon.sh
  names:
    kind: FleetLimit
    plural: fleetlimits
    singular: fleetlimit
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.resources.nodes
      name: Nodes
      type: string
    - jsonPath: .status.resources.nvidia\.com/gpu
      name: GPUs
      type: string
    - jsonPath: .status.pricePerHour
      name: Price
      type: string
    - jsonPath: .spec.pricePerHour
      name: Price limit
      type: string
    - jsonPath: .status.conditions[?(@.type=="WithinLimits")].status
      name: Within
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A FleetLimit caps what several NodePools hold together. It stops launches, and
          never removes a node.
        properties:
          spec:
            description: Which pools are capped, and at what.
            properties:
              limits:
                additionalProperties:
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The most capacity that the pools' nodes may have together, as in a NodePool.
                type: object
              nodePoolSelector:
                description: Selects NodePools by their own labels. Unset, it selects them all.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              pricePerHour:
                description: >-
                  The most that the pools' nodes may cost together, in dollars an hour, such as
                  "120.50".
                maxLength: 20
                nullable: true
                pattern: ^[0-9]+(\.[0-9]+)?$
                type: string
            type: object
          status:
            description: What the pools hold now, with the nodes that are starting or leaving.
            nullable: true
            properties:
              conditions:
                description: Whether the pools are within the limit.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: Why, as a sentence.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that was judged.
                      format: int64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      description: Why, as one CamelCase word.
                      maxLength: 1024
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect, in CamelCase.
                      maxLength: 316
                      type: string
                  required:
                  - lastTransitionTime
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nodePools:
                description: The pools that the limit selects.
                items:
                  type: string
                type: array
              pricePerHour:
                description: What their nodes cost together, in dollars an hour.
                nullable: true
                type: string
              resources:
                additionalProperties:
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The capacity of their nodes together.
                type: object
            type: object
        required:
        - spec
        title: FleetLimit
        type: object
    served: true
    storage: true
    subresources:
      status: {}
