apiVersion: narthex.dev/v1alpha1
kind: VMPool
metadata:
  name: aws
spec:
  runtimeClassName: kata-aws
  nodeSelector: {katacontainers.io/kata-runtime: "true"}
  limits:
    total: 50
    perNode: 10
    vcpus: {total: 200, perNamespace: 16}
  sizing:
    # The prices are examples. Only their order matters.
    instanceTypes:
    - {name: m6a.large, vcpus: 2, memory: 8Gi, price: "0.09"}
    - {name: m6a.xlarge, vcpus: 4, memory: 16Gi, price: "0.17"}
    - {name: g4dn.xlarge, vcpus: 4, memory: 16Gi, gpus: 1, price: "0.53"}
  provider:
    aws:
      region: eu-west-1
      image: ami-0123456789abcdef0
      subnetID: subnet-0123456789abcdef0
      securityGroupIDs: [sg-0123456789abcdef0]
      credentialsSecretRef: {name: aws}
