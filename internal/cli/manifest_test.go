package cli

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const sample = "apiVersion: sublet.dev/v1alpha1\nkind: Tenant\nmetadata:\n  name: team-a\nspec:\n  isolation:\n    podSecurity: restricted\n"

func TestManifestsAsUsersSaveThem(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":           sample,
		"CRLF":            strings.ReplaceAll("---\n"+sample, "\n", "\r\n"),
		"BOM":             "\ufeff---\n" + sample,
		"PowerShell":      utf16,
		"empty documents": "# Our tenant.\n---\n" + sample + "---\n",
		"JSON":            "\ufeff{\n\t\"apiVersion\": \"sublet.dev/v1alpha1\", \"kind\": \"Tenant\",\n\t\"metadata\": {\"name\": \"team-a\"}, \"spec\": {\"isolation\": {\"podSecurity\": \"restricted\"}}}",
	} {
		tenant, err := decodeTenant(strings.NewReader(text))
		if err != nil || tenant.Name != "team-a" || tenant.Spec.Isolation.PodSecurity != "restricted" {
			t.Errorf("%s: got %+v, %v", name, tenant, err)
		}
	}
}

func TestBadManifestsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                                "0 documents",
		sample + "---\n" + sample:         "2 documents",
		sample + "  qouta: {}\n":          `unknown field "spec.qouta"`,
		sample + "kind: Tenant\n":         `"kind" already set`,
		"apiVersion: v1\nkind: Pod\n":     `kind "Pod"`,
		sample + "\t- x":                  "line",
		strings.Repeat("# filler\n", 1e6): "larger than 3 MiB",
	} {
		if _, err := decodeTenant(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}
