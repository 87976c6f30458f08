apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: testbed, namespace: metallb-system}
spec: {addresses: [172.30.0.200-172.30.0.250]}
---
apiVersion: metallb.io/v1beta1
kind: L2Advertisement
metadata: {name: testbed, namespace: metallb-system}
