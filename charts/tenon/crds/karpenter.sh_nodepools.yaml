# Generated from crates/api by `UPDATE_CRDS=1 cargo test -p tenon-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.karpenter.sh
spec:
  group: karpenter.sh
  names:
    categories:
    - karpenter
    kind: NodePool
    plural: nodepools
    singular: nodepool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template.spec.nodeClassRef.name
      name: NodeClass
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.resources.nvidia\.com/gpu
      name: GPUs
      type: string
    - jsonPath: .metadata.annotations.tenon\.sh/price-per-hour
      name: Price
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.weight
      name: Weight
      priority: 1
      type: integer
    - jsonPath: .status.resources.cpu
      name: CPU
      priority: 1
      type: string
    - jsonPath: .status.resources.memory
      name: Memory
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A NodePool says which nodes may be launched for pending pods, and when they may
          be removed.
        properties:
          spec:
            description: The nodes that the pool may hold.
            properties:
              disruption:
                default:
                  budgets:
                  - nodes: 10%
                  consolidateAfter: 0s
                  consolidationPolicy: WhenEmptyOrUnderutilized
                description: When the pool's nodes may be removed or replaced.
                properties:
                  budgets:
                    default:
                    - nodes: 10%
                    description: How many nodes may be disrupted at once. The smallest active budget applies.
                    items:
                      description: A cap on voluntary disruption.
                      properties:
                        duration:
                          description: How long the budget stays active each time, in hours and minutes.
                          nullable: true
                          pattern: ^([0-9]+[hm]|[0-9]+h[0-9]+m)(0s)?$
                          type: string
                        nodes:
                          default: 10%
                          description: A count, or a percentage of the pool's nodes, rounded up.
                          pattern: ^([0-9]+|(100|[0-9]{1,2})%)$
                          type: string
                        reasons:
                          description: The reasons that the budget caps. Unset, it caps them all.
                          items:
                            enum:
                            - Underutilized
                            - Empty
                            - Drifted
                            - Unhealthy
                            type: string
                          maxItems: 50
                          type: array
                          x-kubernetes-list-type: set
                        schedule:
                          description: >-
                            When the budget becomes active, as five cron fields in UTC or a word such as
                            @daily. Unset, it always is.
                          nullable: true
                          pattern: ^\s*(@(annually|yearly|monthly|weekly|daily|midnight|hourly)|\S+(\s+\S+){4})\s*$
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: schedule and duration go together
                        rule: has(self.schedule) == has(self.duration)
                    maxItems: 50
                    type: array
                  consolidateAfter:
                    default: 0s
                    description: >-
                      How long a node's pods must stay unchanged before it is consolidated. Never
                      turns consolidation off.
                    pattern: ^(Never|([0-9]+[smh])+)$
                    type: string
                  consolidationPolicy:
                    default: WhenEmptyOrUnderutilized
                    description: Which nodes may be removed to save money.
                    enum:
                    - WhenEmpty
                    - WhenEmptyOrUnderutilized
                    - Balanced
                    type: string
                type: object
              limits:
                additionalProperties:
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: >-
                  The most capacity that the pool's nodes may have together, by resource. `nodes`
                  counts the nodes.
                type: object
              replicas:
                description: "Makes the pool static: it keeps this many nodes, whatever pods there are."
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              template:
                description: What the pool's NodeClaims are made from.
                properties:
                  metadata:
                    description: Labels and annotations for each NodeClaim and its Node.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations that every node gets.
                        type: object
                      labels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels that every node gets. Pods can select them before a node exists.
                        maxProperties: 100
                        type: object
                        x-kubernetes-validations:
                        - message: the label domain karpenter.sh is restricted
                          rule: >-
                            self.all(key, key == 'karpenter.sh/capacity-type' ||
                            !(key.startsWith('karpenter.sh/') || key.contains('.karpenter.sh/')))
                        - message: the label kubernetes.io/hostname is restricted
                          rule: "!('kubernetes.io/hostname' in self)"
                    type: object
                  spec:
                    description: The machines that may be launched.
                    properties:
                      expireAfter:
                        default: 720h
                        description: How long after its creation a node is removed, or Never.
                        pattern: ^(Never|([0-9]+[smh])+)$
                        type: string
                      nodeClassRef:
                        description: The node class that says how the machines are built.
                        properties:
                          group:
                            description: The class's API group.
                            minLength: 1
                            pattern: ^[^/]*$
                            type: string
                          kind:
                            description: The class's kind.
                            minLength: 1
                            type: string
                          name:
                            description: The class's name.
                            minLength: 1
                            type: string
                        required:
                        - group
                        - kind
                        - name
                        type: object
                        x-kubernetes-validations:
                        - message: nodeClassRef.group is immutable
                          rule: self.group == oldSelf.group
                        - message: nodeClassRef.kind is immutable
                          rule: self.kind == oldSelf.kind
                      requirements:
                        description: Rules that every node's labels must satisfy. Rules on one label all apply.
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
                        - message: the label karpenter.sh/nodepool is restricted
                          rule: self.all(r, r.key != 'karpenter.sh/nodepool')
                      startupTaints:
                        description: >-
                          Taints that something else removes while a node starts. Pods need not tolerate
                          them.
                        items:
                          properties:
                            effect:
                              description: What happens to pods that do not tolerate the taint.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: The taint's key.
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                              type: string
                            timeAdded:
                              description: When the taint was added.
                              format: date-time
                              type: string
                            value:
                              description: The taint's value.
                              pattern: >-
                                ^$|^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        type: array
                      taints:
                        description: Taints that every node keeps.
                        items:
                          properties:
                            effect:
                              description: What happens to pods that do not tolerate the taint.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: The taint's key.
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                              type: string
                            timeAdded:
                              description: When the taint was added.
                              format: date-time
                              type: string
                            value:
                              description: The taint's value.
                              pattern: >-
                                ^$|^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        type: array
                      terminationGracePeriod:
                        description: >-
                          How long a drain may last before the remaining pods are deleted. Unset, it
                          waits for ever.
                        nullable: true
                        pattern: ^([0-9]+[smh])+$
                        type: string
                    required:
                    - nodeClassRef
                    - requirements
                    type: object
                required:
                - spec
                type: object
              weight:
                description: Pools of greater weight are tried first. Unset counts as 0.
                format: int32
                maximum: 100.0
                minimum: 1.0
                nullable: true
                type: integer
            required:
            - template
            type: object
            x-kubernetes-validations:
            - message: replicas cannot be added to a pool or removed from it
              rule: has(self.replicas) == has(oldSelf.replicas)
            - message: a pool with replicas cannot have a weight
              rule: "!has(self.replicas) || !has(self.weight)"
            - message: a pool with replicas can limit only nodes
              rule: "!has(self.replicas) || !has(self.limits) || size(self.limits) == ('nodes' in self.limits ? 1 : 0)"
          status:
            description: What the pool holds now.
            nullable: true
            properties:
              conditions:
                description: Whether the pool can launch nodes, and why not.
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
              nodeClassObservedGeneration:
                description: The generation of the node class that was last seen.
                format: int64
                nullable: true
                type: integer
              nodes:
                default: 0
                description: How many nodes the pool has.
                format: int64
                type: integer
              resources:
                additionalProperties:
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The capacity of the pool's nodes together.
                type: object
            type: object
        required:
        - spec
        title: NodePool
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.nodes
      status: {}
