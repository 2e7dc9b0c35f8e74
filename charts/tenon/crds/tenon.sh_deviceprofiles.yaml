# Generated from crates/api by `UPDATE_CRDS=1 cargo test -p tenon-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: deviceprofiles.tenon.sh
spec:
  group: tenon.sh
  names:
    categories:
    - tenon
    kind: DeviceProfile
    plural: deviceprofiles
    singular: deviceprofile
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.instanceTypeCount
      name: Types
      type: integer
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
          A DeviceProfile tells planning what devices some nodes will publish. It
          configures nothing on those nodes.
        properties:
          spec:
            description: Which nodes are described, and what they will publish.
            properties:
              gpu:
                description: How the node's NVIDIA GPUs are served and shared.
                nullable: true
                properties:
                  consumableShares:
                    description: "The DRA driver's setting of the same name: disabled, memory, unlimited or a number of shares."
                    nullable: true
                    pattern: ^(disabled|memory|unlimited|[0-9]+)$
                    x-kubernetes-int-or-string: true
                  mig:
                    description: The GPUs are partitioned. GPUs that cannot be stay whole.
                    nullable: true
                    properties:
                      mode:
                        default: Static
                        description: >-
                          Static partitions exist from boot. Dynamic ones are cut by the DRA driver as
                          claims ask for them.
                        enum:
                        - Static
                        - Dynamic
                        type: string
                      profiles:
                        additionalProperties:
                          format: uint32
                          minimum: 0.0
                          type: integer
                        description: "For the static mode, how many partitions of each MIG profile every GPU has, such as 1g.10gb: 7."
                        type: object
                      strategy:
                        description: |-
                          How the device plugin names partitions: all nvidia.com/gpu (Single), or nvidia.com/mig-PROFILE (Mixed).
                          Unset, it is Single for one profile and Mixed for several.
                        enum:
                        - Single
                        - Mixed
                        - null
                        nullable: true
                        type: string
                    type: object
                  mps:
                    description: >-
                      The device plugin offers each GPU several times through the Multi-Process
                      Service.
                    nullable: true
                    properties:
                      failRequestsGreaterThanOne:
                        default: false
                        description: >-
                          Whether a container that asks for more than one replica is refused. With MPS it
                          always is.
                        type: boolean
                      renameByDefault:
                        default: false
                        description: Whether the resource's name gains the suffix .shared.
                        type: boolean
                      replicas:
                        description: How many times each GPU is offered.
                        format: uint32
                        maximum: 1024.0
                        minimum: 2.0
                        type: integer
                    required:
                    - replicas
                    type: object
                  servedBy:
                    description: >-
                      What offers the GPUs to pods. Unset, it follows from the other fields, then
                      from the cluster's DaemonSets.
                    enum:
                    - DRA
                    - DevicePlugin
                    - None
                    - null
                    nullable: true
                    type: string
                  timeSlicing:
                    description: The device plugin offers each GPU several times, and its users take turns.
                    nullable: true
                    properties:
                      failRequestsGreaterThanOne:
                        default: false
                        description: >-
                          Whether a container that asks for more than one replica is refused. With MPS it
                          always is.
                        type: boolean
                      renameByDefault:
                        default: false
                        description: Whether the resource's name gains the suffix .shared.
                        type: boolean
                      replicas:
                        description: How many times each GPU is offered.
                        format: uint32
                        maximum: 1024.0
                        minimum: 2.0
                        type: integer
                    required:
                    - replicas
                    type: object
                type: object
              overrides:
                description: Corrections to the attributes and capacities of predicted devices.
                items:
                  properties:
                    attributes:
                      additionalProperties:
                        properties:
                          bool:
                            description: True or false.
                            type: boolean
                          int:
                            description: An integer.
                            format: int64
                            type: integer
                          string:
                            description: Text.
                            maxLength: 64
                            type: string
                          version:
                            description: A semantic version of three parts.
                            maxLength: 64
                            type: string
                        type: object
                      description: Attributes to add or replace.
                      maxProperties: 32
                      type: object
                    capacity:
                      additionalProperties:
                        properties:
                          requestPolicy:
                            description: How requests for part of a shared device are rounded.
                            properties:
                              default:
                                description: What a request takes that names no amount.
                                nullable: true
                                pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                x-kubernetes-int-or-string: true
                              validRange:
                                description: The range on offer.
                                properties:
                                  max:
                                    description: The greatest amount.
                                    nullable: true
                                    pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                    x-kubernetes-int-or-string: true
                                  min:
                                    description: The least amount.
                                    pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                    x-kubernetes-int-or-string: true
                                  step:
                                    description: The distance between amounts.
                                    nullable: true
                                    pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                    x-kubernetes-int-or-string: true
                                required:
                                - min
                                type: object
                              validValues:
                                description: The amounts on offer.
                                items:
                                  description: An amount.
                                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                  x-kubernetes-int-or-string: true
                                type: array
                            type: object
                          value:
                            description: How much the device has.
                            pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                        required:
                        - value
                        type: object
                      description: Capacities to add or replace.
                      maxProperties: 32
                      type: object
                    driver:
                      description: The driver whose devices are corrected.
                      type: string
                  required:
                  - driver
                  type: object
                maxItems: 32
                type: array
              requirements:
                description: >-
                  Rules over the labels that a node has at launch. Without any, the profile
                  describes every node.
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
              resources:
                additionalProperties:
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: >-
                  Extended resources that device plugins will advertise, and huge pages. They
                  replace the predicted amounts.
                type: object
              slices:
                description: >-
                  The devices of other drivers. They replace whatever else is predicted for the
                  same driver.
                items:
                  properties:
                    devices:
                      description: The devices, written as in a ResourceSlice.
                      items:
                        properties:
                          allowMultipleAllocations:
                            description: Whether several requests may share the device.
                            type: boolean
                          attributes:
                            additionalProperties:
                              properties:
                                bool:
                                  description: True or false.
                                  type: boolean
                                int:
                                  description: An integer.
                                  format: int64
                                  type: integer
                                string:
                                  description: Text.
                                  maxLength: 64
                                  type: string
                                version:
                                  description: A semantic version of three parts.
                                  maxLength: 64
                                  type: string
                              type: object
                            description: Values by attribute name. Each sets exactly one field.
                            maxProperties: 32
                            type: object
                          capacity:
                            additionalProperties:
                              properties:
                                requestPolicy:
                                  description: How requests for part of a shared device are rounded.
                                  properties:
                                    default:
                                      description: What a request takes that names no amount.
                                      nullable: true
                                      pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                      x-kubernetes-int-or-string: true
                                    validRange:
                                      description: The range on offer.
                                      properties:
                                        max:
                                          description: The greatest amount.
                                          nullable: true
                                          pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                          x-kubernetes-int-or-string: true
                                        min:
                                          description: The least amount.
                                          pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                          x-kubernetes-int-or-string: true
                                        step:
                                          description: The distance between amounts.
                                          nullable: true
                                          pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                          x-kubernetes-int-or-string: true
                                      required:
                                      - min
                                      type: object
                                    validValues:
                                      description: The amounts on offer.
                                      items:
                                        description: An amount.
                                        pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                        x-kubernetes-int-or-string: true
                                      type: array
                                  type: object
                                value:
                                  description: How much the device has.
                                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - value
                              type: object
                            description: Capacities by name.
                            maxProperties: 32
                            type: object
                          consumesCounters:
                            description: What the device takes from shared counters while it is allocated.
                            items:
                              properties:
                                counterSet:
                                  description: The set's name.
                                  type: string
                                counters:
                                  additionalProperties:
                                    properties:
                                      value:
                                        description: The amount.
                                        pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                        x-kubernetes-int-or-string: true
                                    required:
                                    - value
                                    type: object
                                  description: Amounts by counter name.
                                  type: object
                              required:
                              - counterSet
                              - counters
                              type: object
                            type: array
                          count:
                            description: Stands for this many equal devices, named NAME-0, NAME-1 and so on.
                            maximum: 128.0
                            minimum: 1.0
                            type: integer
                          name:
                            description: The device's name.
                            type: string
                          taints:
                            description: Taints that this device will keep.
                            items:
                              properties:
                                effect:
                                  description: The taint's effect.
                                  enum:
                                  - None
                                  - NoSchedule
                                  - NoExecute
                                  type: string
                                key:
                                  description: The taint's key.
                                  type: string
                                value:
                                  description: The taint's value.
                                  type: string
                              required:
                              - effect
                              - key
                              type: object
                            type: array
                        required:
                        - name
                        type: object
                      maxItems: 128
                      type: array
                    driver:
                      description: The driver that publishes the devices.
                      type: string
                    sharedCounters:
                      description: Counters that this driver's devices draw on, written as in a ResourceSlice.
                      items:
                        properties:
                          counters:
                            additionalProperties:
                              properties:
                                value:
                                  description: The amount.
                                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - value
                              type: object
                            description: Amounts by counter name.
                            type: object
                          name:
                            description: The set's name.
                            type: string
                        required:
                        - counters
                        - name
                        type: object
                      maxItems: 8
                      type: array
                  required:
                  - driver
                  type: object
                maxItems: 32
                type: array
              startupTaints:
                description: >-
                  Taints that new devices carry for a while. Planning ignores them, and a node is
                  initialized once they are gone.
                items:
                  properties:
                    driver:
                      description: The driver whose devices carry the taint. Unset means every driver.
                      nullable: true
                      type: string
                    effect:
                      description: The taint's effect. Unset means NoSchedule.
                      enum:
                      - None
                      - NoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: The taint's key.
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    value:
                      description: The taint's value.
                      nullable: true
                      type: string
                  required:
                  - key
                  type: object
                maxItems: 16
                type: array
              taints:
                description: Taints that the devices will keep. A claim must tolerate them.
                items:
                  properties:
                    driver:
                      description: The driver whose devices carry the taint. Unset means every driver.
                      nullable: true
                      type: string
                    effect:
                      description: The taint's effect. Unset means NoSchedule.
                      enum:
                      - None
                      - NoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: The taint's key.
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    value:
                      description: The taint's value.
                      nullable: true
                      type: string
                  required:
                  - key
                  type: object
                maxItems: 16
                type: array
              weight:
                description: >-
                  Where profiles disagree, the greater weight wins, then the name that sorts
                  first. Unset counts as 0.
                format: int32
                maximum: 10000.0
                minimum: 0.0
                nullable: true
                type: integer
            type: object
          status:
            description: Whether the profile is valid, and what it matches.
            nullable: true
            properties:
              conditions:
                default: []
                description: >-
                  Ready is true when the profile is valid and describes at least one instance
                  type of some pool.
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
              instanceTypeCount:
                default: 0
                description: How many different instance types the profile describes.
                format: uint32
                minimum: 0.0
                type: integer
              matches:
                default: []
                description: The pools whose nodes the profile describes.
                items:
                  properties:
                    instanceTypes:
                      description: Its instance types that the profile describes; the first 50 by name.
                      items:
                        type: string
                      type: array
                    nodePool:
                      description: The pool's name.
                      type: string
                  required:
                  - instanceTypes
                  - nodePool
                  type: object
                type: array
            type: object
        required:
        - spec
        title: DeviceProfile
        type: object
    served: true
    storage: true
    subresources:
      status: {}
