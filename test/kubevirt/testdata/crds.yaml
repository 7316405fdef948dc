# The fields of KubeVirt's, CDI's and the snapshotter's kinds that a plugin may write, with the rules of their webhooks.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: datavolumes.cdi.kubevirt.io
  annotations: {api-approved.kubernetes.io: "unapproved, for tests"}
spec:
  group: cdi.kubevirt.io
  scope: Namespaced
  names: {kind: DataVolume, plural: datavolumes}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [storage]
              x-kubernetes-validations:
                - {rule: "self == oldSelf", message: the spec cannot change}
                - {rule: "has(self.source) != has(self.storage.dataSourceRef)", message: one source is needed}
              properties:
                source:
                  type: object
                  minProperties: 1
                  maxProperties: 1
                  properties:
                    blank: {type: object}
                    snapshot:
                      type: object
                      required: [namespace, name]
                      properties: {namespace: {type: string}, name: {type: string}}
                storage:
                  type: object
                  required: [resources]
                  properties:
                    storageClassName: {type: string, minLength: 1}
                    volumeMode: {type: string, enum: [Block, Filesystem]}
                    accessModes:
                      type: array
                      items: {type: string, enum: [ReadWriteOnce, ReadOnlyMany, ReadWriteMany, ReadWriteOncePod]}
                    dataSourceRef:
                      type: object
                      required: [kind, name]
                      properties: {kind: {type: string, enum: [PersistentVolumeClaim]}, name: {type: string}}
                    resources:
                      type: object
                      properties:
                        requests:
                          type: object
                          properties: {storage: {x-kubernetes-int-or-string: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumesnapshots.snapshot.storage.k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, for tests"}
spec:
  group: snapshot.storage.k8s.io
  scope: Namespaced
  names: {kind: VolumeSnapshot, plural: volumesnapshots}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [source]
              properties:
                volumeSnapshotClassName: {type: string, minLength: 1}
                source:
                  type: object
                  required: [persistentVolumeClaimName]
                  properties: {persistentVolumeClaimName: {type: string}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: virtualmachines.kubevirt.io
  annotations: {api-approved.kubernetes.io: "unapproved, for tests"}
spec:
  group: kubevirt.io
  scope: Namespaced
  names: {kind: VirtualMachine, plural: virtualmachines}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: virtualmachineinstances.kubevirt.io
  annotations: {api-approved.kubernetes.io: "unapproved, for tests"}
spec:
  group: kubevirt.io
  scope: Namespaced
  names: {kind: VirtualMachineInstance, plural: virtualmachineinstances}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
