# Generated from crates/api by `UPDATE_CRDS=1 cargo test -p tenon-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ec2nodeclasses.karpenter.k8s.aws
spec:
  group: karpenter.k8s.aws
  names:
    categories:
    - karpenter
    kind: EC2NodeClass
    plural: ec2nodeclasses
    shortNames:
    - ec2nc
    - ec2ncs
    singular: ec2nodeclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.role
      name: Role
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: The AWS settings of the nodes that a NodePool launches.
        properties:
          spec:
            description: "How instances are launched: network, image, identity, disks and kubelet settings."
            properties:
              amiFamily:
                description: Decides the format of user data and the default disks. An alias implies it.
                enum:
                - AL2
                - AL2023
                - Bottlerocket
                - Custom
                - Windows2019
                - Windows2022
                - Windows2025
                - null
                maxLength: 12
                nullable: true
                type: string
              amiSelectorTerms:
                description: Images to boot. Each instance type gets the newest match that suits it.
                items:
                  description: Selects images.
                  properties:
                    alias:
                      description: >-
                        An EKS-optimized image as `family@version`, such as `al2023@latest` or
                        `bottlerocket@v1.63.0`.
                      maxLength: 30
                      nullable: true
                      pattern: ^((al2|al2023|bottlerocket)@.+|windows(2019|2022|2025)@latest)$
                      type: string
                    id:
                      description: The image's id.
                      nullable: true
                      pattern: ami-[0-9a-z]+
                      type: string
                    name:
                      description: >-
                        The image's name, with EC2's wildcards. Without `owner`, only your own and
                        Amazon's images match.
                      nullable: true
                      type: string
                    owner:
                      description: An account id, `self`, `amazon` or `aws-marketplace`.
                      nullable: true
                      type: string
                    ssmParameter:
                      description: The name or ARN of an SSM parameter that holds an image id.
                      nullable: true
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that must all be present. The value `*` matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: tag keys and values cannot be empty
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                  x-kubernetes-validations:
                  - message: a term needs an alias, id, name, tags or ssmParameter
                    rule: >-
                      has(self.alias) || has(self.id) || has(self.name) || has(self.tags) ||
                      has(self.ssmParameter)
                  - message: id cannot be combined with alias, tags, name or owner
                    rule: "!has(self.id) || !(has(self.alias) || has(self.tags) || has(self.name) || has(self.owner))"
                  - message: alias cannot be combined with tags, name or owner
                    rule: "!has(self.alias) || !(has(self.tags) || has(self.name) || has(self.owner))"
                maxItems: 30
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: an alias must be the only term
                  rule: self.size() == 1 || !self.exists(t, has(t.alias))
              associatePublicIPAddress:
                description: Whether instances get a public IPv4 address. Unset leaves it to the subnet.
                nullable: true
                type: boolean
              blockDeviceMappings:
                description: Volumes to attach. Any entry replaces all of the image family's defaults.
                items:
                  description: One volume of an instance.
                  properties:
                    deviceName:
                      description: The device, such as `/dev/xvda`.
                      nullable: true
                      type: string
                    ebs:
                      description: The EBS volume to create.
                      nullable: true
                      properties:
                        deleteOnTermination:
                          description: Whether the volume ends with the instance.
                          nullable: true
                          type: boolean
                        encrypted:
                          description: Whether the volume is encrypted.
                          nullable: true
                          type: boolean
                        iops:
                          description: Provisioned I/O operations a second.
                          format: int64
                          nullable: true
                          type: integer
                        kmsKeyID:
                          description: The KMS key that encrypts the volume.
                          nullable: true
                          type: string
                        snapshotID:
                          description: The snapshot to fill the volume from.
                          nullable: true
                          type: string
                        throughput:
                          description: Provisioned MiB a second, for gp3.
                          format: int64
                          nullable: true
                          type: integer
                        volumeInitializationRate:
                          description: MiB a second at which the snapshot is copied in.
                          format: int32
                          maximum: 300.0
                          minimum: 100.0
                          nullable: true
                          type: integer
                        volumeSize:
                          description: >-
                            A whole number of `Gi` (to 59000), `G` (64000), `Ti` (58) or `T` (64). Rounded
                            up to GiB.
                          nullable: true
                          pattern: >-
                            ^(([1-9][0-9]{0,3}|[1-4][0-9]{4}|5[0-8][0-9]{3}|59000)Gi|([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-3][0-9]{3}|64000)G|([1-9]|[1-4][0-9]|5[0-8])Ti|([1-9]|[1-5][0-9]|6[0-4])T)$
                          type: string
                        volumeType:
                          description: The kind of EBS volume.
                          enum:
                          - standard
                          - io1
                          - io2
                          - gp2
                          - gp3
                          - sc1
                          - st1
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set snapshotID or volumeSize
                        rule: has(self.snapshotID) || has(self.volumeSize)
                      - message: volumeInitializationRate needs snapshotID
                        rule: "!has(self.volumeInitializationRate) || has(self.snapshotID)"
                    rootVolume:
                      description: >-
                        Marks the volume that holds the kubelet's data, and so sets the node's
                        ephemeral storage.
                      nullable: true
                      type: boolean
                  type: object
                maxItems: 50
                type: array
                x-kubernetes-validations:
                - message: only one mapping can be the root volume
                  rule: self.filter(m, has(m.rootVolume) && m.rootVolume).size() <= 1
              capacityReservationSelectorTerms:
                description: On-demand reservations and Capacity Blocks to fill before anything is bought.
                items:
                  description: Selects capacity reservations, Capacity Blocks among them.
                  properties:
                    id:
                      description: The reservation's id.
                      nullable: true
                      pattern: ^cr-[0-9a-z]+$
                      type: string
                    instanceMatchCriteria:
                      description: Whether the reservation takes any matching instance, or only those that name it.
                      enum:
                      - open
                      - targeted
                      - null
                      nullable: true
                      type: string
                    ownerID:
                      description: The account that owns the reservation.
                      nullable: true
                      pattern: ^[0-9]{12}$
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that must all be present. The value `*` matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: tag keys and values cannot be empty
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                  x-kubernetes-validations:
                  - message: a term needs tags, an id or instanceMatchCriteria
                    rule: has(self.tags) || has(self.id) || has(self.instanceMatchCriteria)
                maxItems: 30
                type: array
                x-kubernetes-validations:
                - message: id cannot be combined with other fields in one term
                  rule: >-
                    self.size() == 0 || self.exists(t, !(has(t.id) && (has(t.tags) ||
                    has(t.ownerID) || has(t.instanceMatchCriteria))))
              connectionTracking:
                description: >-
                  Idle timeouts of tracked connections. Setting it limits the class to Nitro
                  types.
                nullable: true
                properties:
                  tcpEstablishedTimeout:
                    description: For established TCP connections.
                    format: int32
                    maximum: 432000.0
                    minimum: 60.0
                    nullable: true
                    type: integer
                  udpStreamTimeout:
                    description: For UDP flows with more than one exchange.
                    format: int32
                    maximum: 180.0
                    minimum: 60.0
                    nullable: true
                    type: integer
                  udpTimeout:
                    description: For other UDP flows.
                    format: int32
                    maximum: 60.0
                    minimum: 30.0
                    nullable: true
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: set at least one timeout
                  rule: >-
                    has(self.tcpEstablishedTimeout) || has(self.udpStreamTimeout) ||
                    has(self.udpTimeout)
              context:
                description: Passed to CreateFleet as its `Context`.
                nullable: true
                type: string
              cpuOptions:
                description: Processor features.
                nullable: true
                properties:
                  nestedVirtualization:
                    description: "`enabled` lets nodes run virtual machines, and limits the class to types that can."
                    enum:
                    - enabled
                    - disabled
                    - null
                    nullable: true
                    type: string
                type: object
              detailedMonitoring:
                description: Turns on CloudWatch's one-minute instance metrics.
                nullable: true
                type: boolean
              instanceProfile:
                description: An existing instance profile, used as it is. Excludes `role`.
                minLength: 1
                nullable: true
                type: string
              instanceStorePolicy:
                description: "`RAID0` joins the instance's local disks and uses them as the node's ephemeral storage."
                enum:
                - RAID0
                - null
                nullable: true
                type: string
              ipPrefixCount:
                description: "Address prefixes to attach at launch: IPv6 ones in an IPv6 cluster."
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              kubelet:
                description: >-
                  Kubelet settings. They also shape the allocatable resources that are planned
                  with.
                nullable: true
                properties:
                  clusterDNS:
                    description: >-
                      Addresses of the cluster's DNS service. By default that of the Service
                      `kube-dns`.
                    items:
                      type: string
                    type: array
                  cpuCFSQuota:
                    description: Whether CPU limits are enforced.
                    nullable: true
                    type: boolean
                  evictionHard:
                    additionalProperties:
                      pattern: >-
                        ^(([0-9]{1,2}(\.[0-9]+)?|100(\.0+)?)%|\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
                      type: string
                    description: Thresholds, as quantities or percentages, below which pods are evicted at once.
                    maxProperties: 6
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        the keys can be memory.available, nodefs.available, nodefs.inodesFree,
                        imagefs.available, imagefs.inodesFree, pid.available
                      rule: >-
                        self.all(k, k in ["memory.available", "nodefs.available", "nodefs.inodesFree",
                        "imagefs.available", "imagefs.inodesFree", "pid.available"])
                  evictionMaxPodGracePeriod:
                    description: The most seconds that a pod gets to stop in a soft eviction.
                    format: int32
                    nullable: true
                    type: integer
                  evictionSoft:
                    additionalProperties:
                      pattern: >-
                        ^(([0-9]{1,2}(\.[0-9]+)?|100(\.0+)?)%|\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
                      type: string
                    description: Thresholds below which pods are evicted after a grace period.
                    maxProperties: 6
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        the keys can be memory.available, nodefs.available, nodefs.inodesFree,
                        imagefs.available, imagefs.inodesFree, pid.available
                      rule: >-
                        self.all(k, k in ["memory.available", "nodefs.available", "nodefs.inodesFree",
                        "imagefs.available", "imagefs.inodesFree", "pid.available"])
                  evictionSoftGracePeriod:
                    additionalProperties:
                      type: string
                    description: How long each soft threshold may be crossed.
                    maxProperties: 6
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        the keys can be memory.available, nodefs.available, nodefs.inodesFree,
                        imagefs.available, imagefs.inodesFree, pid.available
                      rule: >-
                        self.all(k, k in ["memory.available", "nodefs.available", "nodefs.inodesFree",
                        "imagefs.available", "imagefs.inodesFree", "pid.available"])
                  imageGCHighThresholdPercent:
                    description: Disk usage at which unused images are always removed.
                    format: int32
                    maximum: 100.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  imageGCLowThresholdPercent:
                    description: Disk usage below which images are never removed.
                    format: int32
                    maximum: 100.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  kubeReserved:
                    additionalProperties:
                      pattern: ^([^-][\s\S]*)$
                      type: string
                    description: >-
                      Resources kept for the kubelet and the container runtime, as quantities or CEL
                      expressions.
                    maxProperties: 4
                    type: object
                    x-kubernetes-validations:
                    - message: the keys can be cpu, memory, ephemeral-storage, pid
                      rule: self.all(k, k in ["cpu", "memory", "ephemeral-storage", "pid"])
                  maxPods:
                    description: >-
                      The most pods on a node, as a number or a CEL expression. By default as many as
                      its network interfaces have addresses for.
                    minimum: 0.0
                    nullable: true
                    x-kubernetes-int-or-string: true
                  podsPerCore:
                    description: Caps the pods of a node at this many for each vCPU.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  systemReserved:
                    additionalProperties:
                      pattern: ^([^-][\s\S]*)$
                      type: string
                    description: Resources kept for the operating system, as quantities or CEL expressions.
                    maxProperties: 4
                    type: object
                    x-kubernetes-validations:
                    - message: the keys can be cpu, memory, ephemeral-storage, pid
                      rule: self.all(k, k in ["cpu", "memory", "ephemeral-storage", "pid"])
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: imageGCHighThresholdPercent must be above imageGCLowThresholdPercent
                  rule: "!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || self.imageGCHighThresholdPercent > self.imageGCLowThresholdPercent"
                - message: each key of evictionSoft needs an evictionSoftGracePeriod
                  rule: "!has(self.evictionSoft) || self.evictionSoft.all(k, has(self.evictionSoftGracePeriod) && k in self.evictionSoftGracePeriod)"
                - message: each key of evictionSoftGracePeriod needs an evictionSoft threshold
                  rule: "!has(self.evictionSoftGracePeriod) || self.evictionSoftGracePeriod.all(k, has(self.evictionSoft) && k in self.evictionSoft)"
              metadataOptions:
                default:
                  httpEndpoint: enabled
                  httpProtocolIPv6: disabled
                  httpPutResponseHopLimit: 1
                  httpTokens: required
                description: >-
                  Access to the instance metadata service. By default pods off the host network
                  cannot reach it.
                properties:
                  httpEndpoint:
                    default: enabled
                    description: Whether the service answers at all.
                    enum:
                    - enabled
                    - disabled
                    type: string
                  httpProtocolIPv6:
                    default: disabled
                    description: Whether it answers over IPv6.
                    enum:
                    - enabled
                    - disabled
                    type: string
                  httpPutResponseHopLimit:
                    default: 1
                    description: >-
                      How many network hops a session token may travel. Pods off the host network
                      need 2.
                    format: int64
                    maximum: 64.0
                    minimum: 1.0
                    type: integer
                  httpTokens:
                    default: required
                    description: Whether requests need a session token (IMDSv2).
                    enum:
                    - required
                    - optional
                    type: string
                type: object
              networkInterfaces:
                description: The exact interfaces to attach. Types that cannot hold them are not launched.
                items:
                  description: One network interface of an instance.
                  properties:
                    deviceIndex:
                      description: Its position on that card.
                      format: int32
                      minimum: 0.0
                      type: integer
                    interfaceType:
                      description: "`interface` carries IP traffic; `efa-only` carries EFA traffic and takes no address."
                      enum:
                      - interface
                      - efa-only
                      type: string
                    networkCardIndex:
                      description: The card that the interface is on.
                      format: int32
                      minimum: 0.0
                      type: integer
                  required:
                  - deviceIndex
                  - interfaceType
                  - networkCardIndex
                  type: object
                maxItems: 150
                type: array
                x-kubernetes-validations:
                - message: card 0, device 0 must be listed, with the type interface
                  rule: >-
                    self.size() == 0 || self.exists(i, i.networkCardIndex == 0 && i.deviceIndex ==
                    0 && i.interfaceType == 'interface')
                - message: each pair of networkCardIndex and deviceIndex can be listed once
                  rule: >-
                    self.all(i, self.exists_one(j, j.networkCardIndex == i.networkCardIndex &&
                    j.deviceIndex == i.deviceIndex))
                - message: a network card takes one efa-only interface at most
                  rule: >-
                    self.all(i, i.interfaceType != 'efa-only' || self.exists_one(j,
                    j.networkCardIndex == i.networkCardIndex && j.interfaceType == 'efa-only'))
              placementGroupSelector:
                description: An existing placement group to launch into.
                nullable: true
                properties:
                  id:
                    description: The group's id.
                    nullable: true
                    pattern: ^pg-[0-9a-z]+$
                    type: string
                  name:
                    description: The group's name.
                    minLength: 1
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of name and id
                  rule: has(self.name) != has(self.id)
              role:
                description: >-
                  The nodes' IAM role, for which an instance profile is made. Excludes
                  `instanceProfile`.
                minLength: 1
                nullable: true
                type: string
              securityGroupSelectorTerms:
                description: Security groups to attach. One that matches any term is selected.
                items:
                  description: Selects security groups by tags, id or name.
                  properties:
                    id:
                      description: The group's id.
                      nullable: true
                      pattern: sg-[0-9a-z]+
                      type: string
                    name:
                      description: The group's name, as opposed to its `Name` tag.
                      nullable: true
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that must all be present. The value `*` matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: tag keys and values cannot be empty
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                  x-kubernetes-validations:
                  - message: a term needs tags, an id or a name
                    rule: has(self.tags) || has(self.id) || has(self.name)
                maxItems: 30
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: id cannot be combined with tags or name in one term
                  rule: self.exists(t, !(has(t.id) && (has(t.tags) || has(t.name))))
                - message: name cannot be combined with tags or id in one term
                  rule: self.exists(t, !(has(t.name) && (has(t.tags) || has(t.id))))
              subnetSelectorTerms:
                description: Subnets to launch in. One that matches any term is selected.
                items:
                  description: Selects subnets by tags or by id.
                  properties:
                    id:
                      description: The subnet's id.
                      nullable: true
                      pattern: subnet-[0-9a-z]+
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that must all be present. The value `*` matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: tag keys and values cannot be empty
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                  x-kubernetes-validations:
                  - message: a term needs tags or an id
                    rule: has(self.tags) || has(self.id)
                maxItems: 30
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: id cannot be combined with tags in one term
                  rule: self.exists(t, !(has(t.id) && has(t.tags)))
              tags:
                additionalProperties:
                  type: string
                description: >-
                  Added to instances, volumes, network interfaces, launch templates and instance
                  profiles.
                type: object
                x-kubernetes-validations:
                - message: a tag key cannot be empty
                  rule: self.all(k, k != '')
                - message: tags that start with kubernetes.io/cluster are reserved
                  rule: self.all(k, !k.startsWith('kubernetes.io/cluster'))
                - message: >-
                    the tags eks:eks-cluster-name, karpenter.sh/nodepool, karpenter.sh/nodeclaim
                    and karpenter.k8s.aws/ec2nodeclass are reserved
                  rule: "!('eks:eks-cluster-name' in self || 'karpenter.sh/nodepool' in self || 'karpenter.sh/nodeclaim' in self || 'karpenter.k8s.aws/ec2nodeclass' in self)"
              userData:
                description: >-
                  Merged with the settings that join the node to the cluster, in the format of
                  the image family.
                nullable: true
                type: string
            required:
            - amiSelectorTerms
            - securityGroupSelectorTerms
            - subnetSelectorTerms
            type: object
            x-kubernetes-validations:
            - message: set exactly one of role and instanceProfile
              rule: has(self.role) != has(self.instanceProfile)
            - message: amiFamily is required unless amiSelectorTerms has an alias
              rule: has(self.amiFamily) || self.amiSelectorTerms.exists(t, has(t.alias))
            - message: amiFamily must be the alias's family, or Custom
              rule: "!has(self.amiFamily) || self.amiFamily == 'Custom' || self.amiSelectorTerms.all(t, !has(t.alias) || t.alias.lowerAscii().startsWith(self.amiFamily.lowerAscii() + '@'))"
          status:
            description: The AWS resources that the class resolves to.
            nullable: true
            properties:
              amis:
                description: >-
                  Selected images, newest first. An instance type gets the first whose
                  requirements it meets.
                items:
                  description: A selected image.
                  properties:
                    deprecated:
                      description: Whether its owner has deprecated it.
                      type: boolean
                    id:
                      description: The image's id.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    requirements:
                      description: What an instance type's labels must meet for it to boot this image.
                      items:
                        description: >-
                          A node selector requirement is a selector that contains values, a key, and an
                          operator that relates the key and values.
                        properties:
                          key:
                            description: The label key that the selector applies to.
                            type: string
                          operator:
                            description: >-
                              Represents a key's relationship to a set of values. Valid operators are In,
                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                            type: string
                          values:
                            description: >-
                              An array of string values. If the operator is In or NotIn, the values array
                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                              be empty. If the operator is Gt or Lt, the values array must have a single
                              element, which will be interpreted as an integer. This array is replaced during a
                              strategic merge patch.
                            items:
                              type: string
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                      type: array
                  required:
                  - id
                  - requirements
                  type: object
                type: array
              capacityReservations:
                description: Selected reservations that are active.
                items:
                  description: A selected capacity reservation.
                  properties:
                    availabilityZone:
                      description: The zone that it is in.
                      type: string
                    endTime:
                      description: When it ends, if it does.
                      format: date-time
                      nullable: true
                      type: string
                    id:
                      description: The reservation's id.
                      type: string
                    instanceMatchCriteria:
                      description: Whether it takes any matching instance, or only those that name it.
                      enum:
                      - open
                      - targeted
                      type: string
                    instanceType:
                      description: The type that it holds.
                      type: string
                    interruptible:
                      description: Whether its owner can take the capacity back.
                      type: boolean
                    ownerID:
                      description: The account that owns it.
                      type: string
                    reservationType:
                      default: default
                      description: An on-demand reservation (`default`) or a Capacity Block.
                      enum:
                      - default
                      - capacity-block
                      type: string
                    state:
                      default: active
                      description: "`expiring` once a Capacity Block is too near its end to be used."
                      enum:
                      - active
                      - expiring
                      type: string
                  required:
                  - availabilityZone
                  - id
                  - instanceMatchCriteria
                  - instanceType
                  - ownerID
                  type: object
                type: array
              conditions:
                description: "`Ready`, and the checks that it sums up."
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
              instanceProfile:
                description: The instance profile that new nodes get.
                nullable: true
                type: string
              securityGroups:
                description: Selected security groups.
                items:
                  description: A selected security group.
                  properties:
                    id:
                      description: The group's id.
                      type: string
                    name:
                      description: Its name.
                      type: string
                  required:
                  - id
                  type: object
                type: array
              subnets:
                description: Selected subnets, those with the most free addresses first.
                items:
                  description: A selected subnet.
                  properties:
                    id:
                      description: The subnet's id.
                      type: string
                    zone:
                      description: Its availability zone.
                      type: string
                    zoneID:
                      description: That zone's id, which is the same in every account.
                      type: string
                  required:
                  - id
                  - zone
                  type: object
                type: array
            type: object
        required:
        - spec
        title: EC2NodeClass
        type: object
    served: true
    storage: true
    subresources:
      status: {}
