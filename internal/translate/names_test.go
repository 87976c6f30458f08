package translate

import (
	"math/rand/v2"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Running pods have these names and labels. If this test fails, the change needs a migration.
func TestNamesArePinned(t *testing.T) {
	for got, want := range map[string]string{
		Name("production", "web"):                             "web-production-eev77c3vc5e6",
		Name("production", "kube-root-ca.crt"):                "kube-root-ca-crt-production-jgwftzhus7nx",
		TokenSecretName("production", "web-5fc9f4bf66-9st5d"): "web-5fc9f4bf66-9st5d-token-production-bnuwrhnvxryt",
		Name("default", "0"):                                  "x0-default-it6in7virftl",
		Name("default", strings.Repeat("a", 253)):             strings.Repeat("a", 50) + "-jjxrtngsjdz2",
		hostLabelKey(labelPrefix, "app.kubernetes.io/name"):   "label.sublet.dev/app-kubernetes-io-name-ohnpummoykir",
		hostLabelKey(namespaceLabelPrefix, "Team"):            "namespace.sublet.dev/team-lgcqhhyqnxyf",
		Token{"vault", 600}.Key():                             "yvcegm6oxsyl",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// A tiny alphabet makes names that differ only in where a dash or a dot falls.
func TestNamesAreValidAndDistinct(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(alphabet string, limit int) string {
		text := make([]byte, 1+random.IntN([]int{3, limit}[random.IntN(2)]))
		for i := range text {
			text[i] = alphabet[random.IntN(len(alphabet))]
		}
		return string(text)
	}
	origins := map[string]string{}
	claim := func(host, origin string, problems []string) {
		if other, taken := origins[host]; taken && other != origin || len(problems) > 0 {
			t.Fatalf("%s and %q give %s: %v", origin, other, host, problems)
		}
		origins[host] = origin
	}
	for range 20_000 {
		namespace, name, key := word("a0-", 63), word("a0-.:", 253), word("aA0-_./", 317)
		claim(Name(namespace, name), namespace+"/"+name, validation.IsDNS1035Label(Name(namespace, name)))
		claim(TokenSecretName(namespace, name), "token of "+namespace+"/"+name, validation.IsDNS1035Label(TokenSecretName(namespace, name)))
		claim(hostLabelKey(labelPrefix, key), "label "+key, validation.IsQualifiedName(hostLabelKey(labelPrefix, key)))
	}
}
