apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: subject}
spec:
  driver: cel.test
  nodeName: subject
  pool: {name: subject, generation: 1, resourceSliceCount: 1}
  devices:
  - name: device
    attributes:
      name: {string: Tesla T4}
      index: {int: 3}
      healthy: {bool: true}
      version: {version: 7.5.0}
      other.test/root: {string: 'pci0000:10'}
    capacity:
      memory: {value: 15360Mi}
