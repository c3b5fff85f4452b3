apiVersion: narthex.dev/v1alpha1
kind: VMPool
metadata:
  name: libvirt
spec:
  runtimeClassName: kata-libvirt
  limits:
    total: 20
    memory: {total: 96Gi}
  sizing:
    maximum: {cpu: 8, memory: 32Gi}
  provider:
    libvirt:
      uri: qemu+ssh://narthex@hypervisor.example.com/system
      credentialsSecretRef: {name: hypervisor}
      image: podvm-base.qcow2
