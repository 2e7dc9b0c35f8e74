# Generated from crates/api by `UPDATE_CRDS=1 cargo test -p tenon-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: capacitybuffers.autoscaling.x-k8s.io
spec:
  group: autoscaling.x-k8s.io
  names:
    categories:
    - autoscaling
    kind: CapacityBuffer
    plural: capacitybuffers
    shortNames:
    - cb
    singular: capacitybuffer
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Provisioning")].reason
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          A CapacityBuffer keeps room free for pods that do not exist yet, so that they
          start without waiting for a node.
        properties:
          spec:
            description: What kind of pod to keep room for, and for how many.
            properties:
              limits:
                additionalProperties:
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: >-
                  The most that the pods may request together. Given alone, the buffer has as
                  many pods as fit.
                type: object
              percentage:
                description: How many pods, as a share of the workload's replicas, rounded up.
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              podTemplateRef:
                description: The PodTemplate that describes the pods.
                nullable: true
                properties:
                  name:
                    description: The name of a PodTemplate in the same namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              provisioningStrategy:
                default: buffer.x-k8s.io/active-capacity
                description: "How the room is kept. Tenon serves buffer.x-k8s.io/active-capacity: running nodes."
                type: string
              replicas:
                description: How many pods. With a percentage too, the larger number counts.
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              scalableRef:
                description: The workload whose pods to keep room for.
                nullable: true
                properties:
                  apiGroup:
                    description: "The workload's API group: apps."
                    type: string
                  kind:
                    description: Deployment, StatefulSet or ReplicaSet.
                    type: string
                  name:
                    description: The workload's name, in the same namespace.
                    type: string
                required:
                - kind
                - name
                type: object
            type: object
            x-kubernetes-validations:
            - message: podTemplateRef and scalableRef exclude each other
              rule: "!has(self.podTemplateRef) || !has(self.scalableRef)"
            - message: podTemplateRef needs replicas or limits
              rule: "!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)"
          status:
            description: How large the buffer is, and whether its room is there.
            nullable: true
            properties:
              conditions:
                description: ReadyForProvisioning and Provisioning.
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
              podTemplateGeneration:
                description: The generation of that PodTemplate.
                format: int64
                nullable: true
                type: integer
              podTemplateRef:
                description: The PodTemplate in use.
                nullable: true
                properties:
                  name:
                    description: The name of a PodTemplate in the same namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              provisioningStrategy:
                description: The strategy in use.
                nullable: true
                type: string
              replicas:
                description: How many pods room is kept for.
                format: int32
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: CapacityBuffer
        type: object
    served: true
    storage: true
    subresources:
      status: {}
