//go:build e2e

package e2e

import (
	"strings"
	"testing"

	. "github.com/sublet-dev/sublet/test/harness"
)

// TestFeatures runs each case in a tenant of its own, on one server.
func TestFeatures(t *testing.T) {
	s := Install(t)
	for name, c := range map[string]struct {
		spec string
		run  func(*testing.T, *Server, *user)
	}{
		"streams":                          {run: streams},
		"downward API":                     {run: downwardAPI},
		"environment":                      {run: environment},
		"StatefulSet":                      {run: statefulSet, spec: "network: {clusterDomain: team.example}"},
		"anti-affinity":                    {run: antiAffinity},
		"lifecycle of a pod":               {run: podLifecycle},
		"projected token":                  {run: projectedToken},
		"own endpoints":                    {run: ownEndpoints},
		"network policies":                 {run: networkPolicies},
		"ingress isolation":                {run: checkIngressIsolation},
		"Gateway mode: ingress isolation":  {run: checkIngressIsolation, spec: gatewayMode},
		"walls":                            {run: walls},
		"shared load balancers":            {run: sharedBalancers, spec: "network: {sharedLoadBalancers: {pool: e2e}}"},
		"sleep":                            {run: sleep},
		"ingress":                          {run: ingress},
		"gateway":                          {run: gateway, spec: `classes: {gateway: ["*"]}`},
		"volumes":                          {run: volumes},
		"clone with volumes":               {run: cloneWithVolumes},
		"metrics":                          {run: usage},
		"cert-manager":                     {run: certManager, spec: certManagerSpec},
		"a hook for nodes":                 {run: nodePoolHook},
		"a host Service":                   {run: hostService},
		"Kueue":                            {run: kueue},
		"Dedicated":                        {run: dedicated, spec: dedicatedMode + `, quota: {pods: "2", requests.storage: 2Gi}`},
		"Dedicated: an older version":      {run: olderVersion, spec: dedicatedMode + `, dedicated: {kubernetesVersion: "1.34", storage: {ephemeral: true}}`},
		"a settled tenant":                 {run: settles},
		"Gateway mode: streams":            {run: streams, spec: gatewayMode},
		"Gateway mode: downward API":       {run: downwardAPI, spec: gatewayMode},
		"Gateway mode: environment":        {run: environment, spec: gatewayMode},
		"Gateway mode: StatefulSet":        {run: statefulSet, spec: gatewayMode + ", network: {clusterDomain: team.example}"},
		"Gateway mode: anti-affinity":      {run: antiAffinity, spec: gatewayMode},
		"Gateway mode: lifecycle of a pod": {run: podLifecycle, spec: gatewayMode},
		"Gateway mode: ingress":            {run: ingress, spec: gatewayMode},
		"Gateway mode: metrics":            {run: usage, spec: gatewayMode},
		"Gateway mode: walls":              {run: gatewayWalls, spec: gatewayMode},
		"Gateway mode: Helm":               {run: helm, spec: gatewayMode},
	} {
		t.Run(name, func(t *testing.T) {
			if t.Parallel(); strings.Contains(c.spec, dedicatedMode) {
				needImage(t)
			}
			u := createTenant(t, s, c.spec)
			defer s.DeleteTenants(t, u.Name)
			c.run(t, s, u)
		})
	}
	t.Run("standalone", func(t *testing.T) {
		t.Parallel()
		standalone(t, s)
	})
}
