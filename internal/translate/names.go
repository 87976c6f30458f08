package translate

import (
	"crypto/sha256"
	"encoding/base32"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// hashLength gives 60 bits, so that no two of a tenant's objects meet on the host.
const hashLength = 12

// Name is the host name of a tenant's object. It is a DNS-1035 label, which every kind accepts.
func Name(namespace, name string) string {
	return readable(name+"-"+namespace, namespace+"/"+name)
}

// TokenSecretName names the host Secret with a pod's ServiceAccount tokens. No
// Secret of the tenant's can take it, as a name cannot hold a slash.
func TokenSecretName(namespace, pod string) string { return Name(namespace, pod+"/token") }

// readable keeps what it can of text, and ends in the hash of identity.
func readable(text, identity string) string {
	text = strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return '-'
	}, strings.ToLower(text))
	if text == "" || text[0] < 'a' {
		text = "x" + text
	}
	return text[:min(len(text), validation.DNS1035LabelMaxLength-1-hashLength)] + "-" + hash(identity)
}

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:hashLength])
}
