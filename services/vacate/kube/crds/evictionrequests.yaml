apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: evictionrequests.vacate.dev
spec:
  group: vacate.dev
  scope: Namespaced
  names:
    kind: EvictionRequest
    listKind: EvictionRequestList
    plural: evictionrequests
    singular: evictionrequest
    categories: [vacate]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Pod, type: string, jsonPath: .spec.target.pod.name}
        - {name: Requester, type: string, jsonPath: .spec.requester}
        - {name: Intent, type: string, jsonPath: .spec.intent}
        - {name: Evicted, type: string, jsonPath: '.status.conditions[?(@.type=="TargetEvicted")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[0].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: '.status.conditions[0].message'}
      schema:
        openAPIV3Schema:
          description: Asks for the eviction of one pod in this namespace. Deleting it withdraws the request.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [target, requester, intent]
              properties:
                target:
                  type: object
                  required: [pod]
                  x-kubernetes-validations: [{rule: self == oldSelf, message: target is immutable}]
                  properties:
                    pod:
                      type: object
                      required: [name, uid]
                      properties:
                        name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'}
                        uid: {type: string, maxLength: 36, pattern: '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$'}
                requester:
                  description: A label key with a domain prefix, such as acme.io/maintenance.
                  type: string
                  maxLength: 317
                  pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: requester is immutable}
                    - rule: "!self.matches('(^|[.])(k8s|kubernetes)[.]io/')"
                      message: the k8s.io and kubernetes.io domains are reserved
                intent: {type: string, enum: [Eviction, Withdrawn]}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64, minimum: 1}
                conditions:
                  description: TargetEvicted and Failed. A new intent resets them.
                  type: array
                  maxItems: 100
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, lastTransitionTime]
                    properties:
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, maxLength: 1024}
                      message: {type: string, maxLength: 4000}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
