# Devices of a driver that Tenon has no table for. Copy them from `kubectl get resourceslices -o yaml`.
apiVersion: tenon.sh/v1alpha1
kind: DeviceProfile
metadata:
  name: other-driver
spec:
  requirements:
    - {key: node.kubernetes.io/instance-type, operator: In, values: [g4ad.8xlarge]}
  slices:
    - driver: gpu.amd.com
      devices:
        - name: gpu
          count: 2
          attributes:
            type: {string: amdgpu}
          capacity:
            memory: {value: 8Gi}
