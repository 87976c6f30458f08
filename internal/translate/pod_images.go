package translate

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/version"
)

// A kubelet starts any image in its node's cache for a pod whose pull policy is not Always, whoever pulled it. From 1.35,
// where KubeletEnsureSecretPulledImages is on by default, it first verifies that the pod has credentials for the image.

// verifiesPullCredentials is false for a kubeletVersion that does not parse.
func verifiesPullCredentials(kubeletVersion string) bool {
	parsed, err := version.ParseGeneric(kubeletVersion)
	return err == nil && parsed.AtLeast(version.MajorMinor(1, 35))
}

// AllowsCachedImages reports whether a pod may keep its pull policies, because every kubelet that can run it verifies
// pull credentials, or the admin trusts the cache. nodeName is the host's name of the pod's node, or empty if it has none yet.
func (t *Tenant) AllowsCachedImages(nodeName string, nodes []corev1.Node) bool {
	if t.Spec.Isolation.TrustCachedImages {
		return true
	}
	pool := labels.SelectorFromValidatedSet(t.Spec.Placement.NodeSelector)
	hasPool, poolVerifies, hostVerifies := false, true, len(nodes) > 0
	for i := range nodes {
		node := &nodes[i]
		verifies := verifiesPullCredentials(node.Status.NodeInfo.KubeletVersion)
		if nodeName != "" && node.Name == nodeName {
			return verifies
		}
		hostVerifies = hostVerifies && verifies
		if pool.Matches(labels.Set(node.Labels)) && t.MayUse(node) {
			hasPool, poolVerifies = true, poolVerifies && verifies
		}
	}
	// A pool that is scaled to zero is assumed to be like the host's other nodes.
	return hasPool && poolVerifies || hostVerifies
}

// ForceImagePulls sets the pull policy Always, with which the registry authorizes each start, on the containers and image
// volumes that pod adds to old. old is nil for a new pod. The others keep the policy of old, which cannot be updated.
func (t *Tenant) ForceImagePulls(pod, old *corev1.Pod) {
	oldImages := getImages(old)
	for key, image := range getImages(pod) {
		if oldImage, exists := oldImages[key]; exists {
			*image.policy = *oldImage.policy
		} else if image.reference != t.HelperImage {
			*image.policy = corev1.PullAlways
		}
	}
}

// CheckImageChanges denies an update from old to pod that changes an image whose pull policy on the host, in pod, is not Always.
func (t *Tenant) CheckImageChanges(pod, old *corev1.Pod) error {
	oldImages := getImages(old)
	for key, image := range getImages(pod) {
		if oldImage, exists := oldImages[key]; exists && image.reference != oldImage.reference && *image.policy != corev1.PullAlways {
			return fmt.Errorf("cannot change the image of %s to %q: its pull policy is %s, and the node's kubelet does not verify pull credentials; "+
				"recreate the pod, or ask the host's admin to set spec.isolation.trustCachedImages", key, image.reference, *image.policy)
		}
	}
	return nil
}

// podImage is the image of a container or a volume, with a pointer to its pull policy.
type podImage struct {
	reference string
	policy    *corev1.PullPolicy
}

// getImages returns the images of pod, which may be nil, by a description of their container or volume.
func getImages(pod *corev1.Pod) map[string]podImage {
	if pod == nil {
		return nil
	}
	images := map[string]podImage{}
	eachContainer(&pod.Spec, func(container *corev1.Container) {
		images["container "+container.Name] = podImage{container.Image, &container.ImagePullPolicy}
	})
	for _, volume := range pod.Spec.Volumes {
		if volume.Image != nil {
			images["volume "+volume.Name] = podImage{volume.Image.Reference, &volume.Image.PullPolicy}
		}
	}
	return images
}
