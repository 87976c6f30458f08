# One limit over all the host's namespaces that are labelled team=payments.
apiVersion: sublet.dev/v1alpha1
kind: ClusterResourceQuota
metadata:
  name: payments
spec:
  namespaceSelector:
    matchLabels: {team: payments}
  hard:
    pods: "10"
    requests.storage: 100Gi
