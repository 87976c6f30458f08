package translate

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/fieldpath"
)

const downwardPrefix = "downward.sublet.dev/"

// rewriteDownwardAPI puts the tenant's value of each field that the pod reads into
// an annotation, and has the pod read that. Volumes then follow changes as usual.
func rewriteDownwardAPI(s *podScope) {
	s.rewriteFields(func(path string) bool {
		return strings.HasPrefix(path, "metadata.") || strings.HasPrefix(path, "spec.serviceAccount")
	})
}

func (s *podScope) rewriteFields(differs func(path string) bool) {
	eachFieldRef(&s.host.Spec, func(selector *corev1.ObjectFieldSelector) {
		if !differs(selector.FieldPath) {
			return
		}
		value := s.pod.Spec.ServiceAccountName
		if strings.HasPrefix(selector.FieldPath, "metadata.") {
			value, _ = fieldpath.ExtractFieldPathAsString(s.pod, selector.FieldPath) // The API validates the path.
		}
		key := hostLabelKey(downwardPrefix, selector.FieldPath)
		s.host.Annotations[key], selector.FieldPath = value, annotationPath(key)
	})
}

func annotationPath(key string) string { return "metadata.annotations['" + key + "']" }

func eachFieldRef(spec *corev1.PodSpec, visit func(*corev1.ObjectFieldSelector)) {
	inFiles := func(files []corev1.DownwardAPIVolumeFile) {
		for _, file := range files {
			if file.FieldRef != nil {
				visit(file.FieldRef)
			}
		}
	}
	for _, volume := range spec.Volumes {
		if volume.DownwardAPI != nil {
			inFiles(volume.DownwardAPI.Items)
		}
	}
	eachProjection(spec, func(source *corev1.VolumeProjection) {
		if source.DownwardAPI != nil {
			inFiles(source.DownwardAPI.Items)
		}
	})
	eachContainer(spec, func(container *corev1.Container) {
		for _, env := range container.Env {
			if env.ValueFrom != nil && env.ValueFrom.FieldRef != nil {
				visit(env.ValueFrom.FieldRef)
			}
		}
	})
}
