apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: evictions.vacate.dev
spec:
  group: vacate.dev
  scope: Namespaced
  names: {kind: Eviction, listKind: EvictionList, plural: evictions, singular: eviction, categories: [vacate]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Pod, type: string, jsonPath: .spec.target.pod.name}
        - {name: Evicted, type: string, jsonPath: '.status.conditions[?(@.type=="TargetEvicted")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[0].reason'}
        - {name: Responder, type: string, jsonPath: '.status.targetResponders[?(@.state=="Active")].name'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: '.status.conditions[0].message'}
      schema:
        openAPIV3Schema:
          description: The eviction of one pod. vacate writes it; a responder writes only its own entry.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [target]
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
                        uid: {type: string, minLength: 1, maxLength: 317}
            status:
              type: object
              x-kubernetes-validations:
                - message: only a responder in targetResponders may have an entry, and vacate makes it
                  rule: >-
                    !has(self.responders) || (has(self.targetResponders)
                    && self.responders.all(r, self.targetResponders.exists(t, t.name == r.name)))
                - message: only the Active responder may change its entry, and this one's turn has not come
                  rule: >-
                    !has(self.responders) || !has(self.targetResponders) || self.responders.all(r,
                    !(has(r.startTime) || has(r.heartbeatTime) || has(r.expectedCompletionTime)
                    || has(r.completionTime) || has(r.message))
                    || self.targetResponders.exists(t, t.name == r.name && t.state != 'Inactive'))
                - message: only the Active responder may change its entry, and this one's turn is over
                  rule: >-
                    !has(oldSelf.responders) || !has(self.targetResponders) || oldSelf.responders.all(o,
                    !self.targetResponders.exists(t, t.name == o.name && !(t.state in ['Active', 'Inactive']))
                    || (has(self.responders) && self.responders.exists(r, r == o)))
              properties:
                observedGeneration: {type: integer, format: int64, minimum: 1}
                conditions:
                  description: TargetEvicted and Failed. Once either is True, the eviction is over.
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
                requesters:
                  type: array
                  maxItems: 100
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, intent]
                    properties:
                      name: {type: string, maxLength: 317}
                      intent: {type: string, enum: [Eviction, Withdrawn]}
                targetResponders:
                  description: The responders in their order. It is the turn of the one that is Active.
                  type: array
                  maxItems: 11
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, priority, state]
                    properties:
                      name: {type: string, maxLength: 317}
                      priority: {type: integer, format: int32}
                      state: {type: string, enum: [Inactive, Active, Completed, Interrupted, Canceled]}
                responders:
                  description: The Active responder sets heartbeatTime as it works, and completionTime at the end.
                  type: array
                  maxItems: 11
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string, maxLength: 317}
                      # The format alone admits times that the rules above cannot read, which would stop every write.
                      startTime: &time
                        type: string
                        format: date-time
                        pattern: '^2[0-9]{3}-[-0-9]{5}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$'
                      heartbeatTime: *time
                      expectedCompletionTime: *time
                      completionTime: *time
                      message: {type: string, maxLength: 4000}
