// Package quota limits the sum of what many namespaces use, and cannot be oversold:
// a write reserves its room before it is admitted. An Account does this for a
// tenant, in memory; a Webhook does it for the host's ClusterResourceQuotas, in
// their status. It may import api.
package quota
