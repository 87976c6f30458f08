package cli

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/sublet-dev/sublet/internal/quota"
)

// parseQuota reads the pairs of a flag.
func parseQuota(flag string, pairs map[string]string) (corev1.ResourceList, error) {
	hard := corev1.ResourceList{}
	for key, text := range pairs {
		limit, err := resource.ParseQuantity(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %q is not an amount for %s; write one such as 2, 500m or 4Gi", flag, text, key)
		}
		hard[corev1.ResourceName(key)] = limit
	}
	if err := quota.Check(hard); err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return hard, nil
}
