# Generated from crates/api by `UPDATE_CRDS=1 cargo test -p tenon-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: provisioningrequests.autoscaling.x-k8s.io
spec:
  group: autoscaling.x-k8s.io
  names:
    kind: ProvisioningRequest
    plural: provisioningrequests
    shortNames:
    - provreq
    - provreqs
    singular: provisioningrequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Provisioned")].status
      name: Provisioned
      type: string
    - jsonPath: .status.conditions[?(@.type=="Provisioned")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A ProvisioningRequest asks for room for a group of pods before any of them
          exists.
        properties:
          spec:
            description: The pods that need room, and how to find it.
            properties:
              parameters:
                additionalProperties:
                  maxLength: 255
                  type: string
                description: Settings whose meaning depends on the class.
                maxProperties: 100
                type: object
                x-kubernetes-validations:
                - message: cannot be changed
                  rule: self == oldSelf
              podSets:
                description: The groups of equal pods.
                items:
                  properties:
                    count:
                      description: How many pods.
                      format: int32
                      minimum: 1.0
                      type: integer
                    podTemplateRef:
                      description: The PodTemplate that the pods will be made from.
                      properties:
                        name:
                          description: The name of a PodTemplate in the same namespace.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - count
                  - podTemplateRef
                  type: object
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: cannot be changed
                  rule: self == oldSelf
              provisioningClassName:
                description: Which provisioner answers, and how.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                x-kubernetes-validations:
                - message: cannot be changed
                  rule: self == oldSelf
            required:
            - podSets
            - provisioningClassName
            type: object
          status:
            description: The provisioner's answer.
            nullable: true
            properties:
              conditions:
                description: Accepted, Provisioned, Failed and BookingExpired.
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
              provisioningClassDetails:
                additionalProperties:
                  maxLength: 32768
                  type: string
                description: "Where the room is: values for the pods' node selectors."
                maxProperties: 64
                type: object
            type: object
        required:
        - spec
        title: ProvisioningRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
