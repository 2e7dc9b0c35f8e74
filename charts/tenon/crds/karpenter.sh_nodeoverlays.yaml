# Generated from crates/api by `UPDATE_CRDS=1 cargo test -p tenon-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeoverlays.karpenter.sh
spec:
  group: karpenter.sh
  names:
    categories:
    - karpenter
    kind: NodeOverlay
    plural: nodeoverlays
    shortNames:
    - overlays
    singular: nodeoverlay
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.weight
      name: Weight
      priority: 1
      type: integer
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A NodeOverlay changes the price or the capacity that planning assumes for some
          instance types.
        properties:
          spec:
            description: Which instance types are corrected, and how.
            properties:
              capacity:
                additionalProperties:
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: Extended resources that the nodes will have besides the known ones.
                type: object
                x-kubernetes-validations:
                - message: an overlay cannot change cpu, memory, ephemeral-storage or pods
                  rule: "!['cpu', 'memory', 'ephemeral-storage', 'pods'].exists(name, name in self)"
              price:
                description: The price per hour that replaces the listed one.
                nullable: true
                pattern: ^[0-9]+(\.[0-9]+)?$
                type: string
              priceAdjustment:
                description: A signed amount (+0.5) or percentage (-15%) that is added to the listed price.
                nullable: true
                pattern: ^([+-][0-9]*\.?[0-9]+|\+[0-9]*\.?[0-9]+%|-([0-9]{1,2}(\.[0-9]+)?|100)%)$
                type: string
              requirements:
                description: Rules that select the instance types and offerings.
                items:
                  description: A rule that one label of a node must satisfy.
                  properties:
                    key:
                      description: The label.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: the label domain karpenter.sh is restricted
                        rule: >-
                          self in ['karpenter.sh/capacity-type', 'karpenter.sh/nodepool'] ||
                          !(self.startsWith('karpenter.sh/') || self.contains('.karpenter.sh/'))
                      - message: the label kubernetes.io/hostname is restricted
                        rule: self != 'kubernetes.io/hostname'
                    minValues:
                      description: >-
                        How many different values of the label the instance types of a launch must
                        offer between them.
                      format: int32
                      maximum: 50.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    operator:
                      description: How the label's value relates to `values`.
                      enum:
                      - In
                      - NotIn
                      - Exists
                      - DoesNotExist
                      - Gt
                      - Lt
                      - Gte
                      - Lte
                      type: string
                    values:
                      description: The values for In and NotIn, or the one integer of a comparison.
                      items:
                        maxLength: 63
                        pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - key
                  - operator
                  type: object
                  x-kubernetes-validations:
                  - message: the operator In needs at least one value
                    rule: self.operator != 'In' || (has(self.values) && size(self.values) > 0)
                  - message: >-
                      the operators Gt, Lt, Gte and Lte need exactly one value, an integer of 0 or
                      more
                    rule: "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))"
                  - message: values must list at least minValues entries
                    rule: >-
                      self.operator != 'In' || !has(self.minValues) || (has(self.values) &&
                      size(self.values) >= self.minValues)
                maxItems: 100
                type: array
                x-kubernetes-validations:
                - message: an overlay's requirements cannot have minValues
                  rule: self.all(r, !has(r.minValues))
                - message: the operator NotIn needs at least one value
                  rule: self.all(r, r.operator != 'NotIn' || (has(r.values) && size(r.values) > 0))
              weight:
                description: Where overlays overlap, the greater weight wins. Unset counts as 0.
                format: int32
                maximum: 10000.0
                minimum: 1.0
                nullable: true
                type: integer
            required:
            - requirements
            type: object
            x-kubernetes-validations:
            - message: price and priceAdjustment exclude each other
              rule: "!has(self.price) || !has(self.priceAdjustment)"
          status:
            description: Whether the overlay is in use.
            nullable: true
            properties:
              conditions:
                description: Whether the overlay is valid and free of conflicts.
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
            type: object
        required:
        - spec
        title: NodeOverlay
        type: object
    served: true
    storage: true
    subresources:
      status: {}
