# A tenant with every default. See docs/tenant.md for what it can be granted.
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata:
  name: team-a
spec: {}
