groups:
- name: sublet
  rules:
  - alert: SubletDown
    expr: absent(sublet_store_bytes)
    for: 3m
    labels: {severity: critical}
    annotations: {summary: "No tenant's API or DNS answers. Run 'sublet doctor'."}
  - alert: SubletStoreMissing
    expr: sublet_tenants{state="StoreMissing"} > 0
    labels: {severity: critical}
    annotations: {summary: "The server has lost its store. Run 'sublet server restore'."}
  - alert: SubletStoreFull
    expr: sublet_store_full == 1
    labels: {severity: critical}
    annotations: {summary: "No tenant can write. Grow the server's volume, or delete objects."}
  - alert: SubletStoreFilling
    expr: sublet_store_used_bytes > 0.8 * (sublet_store_capacity_bytes > 0) or sublet_disk_free_bytes < sublet_store_used_bytes + 2^30
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "The store or its disk is nearly full."}
  - alert: SubletTenantsNotReady
    expr: sum by (state) (sublet_tenants{state!~"Running|Asleep|StoreMissing"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "Tenants are {{ $labels.state }}. Run 'sublet list -o wide'."}
  - alert: SubletErrors
    expr: sum(rate(sublet_request_seconds_count{code="5xx"}[5m])) > 0.05 * sum(rate(sublet_request_seconds_count[5m]))
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "More than 5% of tenants' requests fail."}
  - alert: SubletNetworkPoliciesIgnored
    expr: sublet_network_policies_ignored == 1
    labels: {severity: critical}
    annotations: {summary: "Tenants' pods can reach each other. Install a network plugin that enforces NetworkPolicies."}
  - alert: SubletBackupOverdue
    expr: sublet_backup_overdue_seconds > 0
    for: 1h
    labels: {severity: warning}
    annotations: {summary: "The scheduled backup fails. The server's log says why."}
  - alert: SubletBackupIncomplete
    expr: sublet_backup_missing_tenants > 0
    labels: {severity: warning}
    annotations: {summary: "The newest scheduled backup lacks tenants. Run 'sublet doctor'."}
