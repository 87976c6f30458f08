# A pool, and a claim on it for the pods labelled app=db.
apiVersion: sublet.dev/v1alpha1
kind: LoadBalancerPool
metadata:
  name: default
spec:
  provider: Generic
---
apiVersion: sublet.dev/v1alpha1
kind: SharedLoadBalancer
metadata:
  name: db
spec:
  selector: {app: db}
  ports: [{port: 4001, targetPort: 5432}]
