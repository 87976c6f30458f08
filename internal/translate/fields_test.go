package translate

import (
	"os"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// Every field that a tenant can set is classed in testdata/fields.txt, so that a
// new Kubernetes cannot pass one to the host unseen.
func TestEveryFieldIsClassed(t *testing.T) {
	content, err := os.ReadFile("testdata/fields.txt")
	if err != nil {
		t.Fatal(err)
	}
	classes := map[string]string{}
	for line := range strings.Lines(string(content)) {
		if words := strings.Fields(line); len(words) > 2 && words[0] != "#" {
			for _, field := range words[2:] {
				classes[words[1]+"."+field] = words[0]
			}
		}
	}
	seen := map[reflect.Type]bool{}
	var walk func(reflect.Type)
	walk = func(kind reflect.Type) {
		for kind.Kind() == reflect.Pointer || kind.Kind() == reflect.Slice || kind.Kind() == reflect.Map {
			kind = kind.Elem()
		}
		if kind.Kind() != reflect.Struct || seen[kind] || !strings.HasPrefix(kind.PkgPath(), "k8s.io/api/") {
			return
		}
		seen[kind] = true
		for field := range kind.Fields() {
			name := kind.Name() + "." + field.Name
			switch classes[name] {
			case "copied", "translated":
				walk(field.Type)
			case "refused", "kept":
			default:
				t.Errorf("%s has no class", name)
			}
			delete(classes, name)
		}
	}
	walk(reflect.TypeFor[corev1.PodSpec]())
	walk(reflect.TypeFor[corev1.ServiceSpec]())
	for name := range classes {
		t.Errorf("%s is classed, but no tenant can set it", name)
	}
}
