package integration

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	. "github.com/sublet-dev/sublet/test/harness"
)

func TestEncryptedSnapshots(t *testing.T) {
	t.Parallel()
	tenant, name, file := newTenant(t), freeName(t), filepath.Join(t.TempDir(), "snapshot")
	tenant.Put(t, "%s", keptSecret)
	var identities [3]*age.HybridIdentity
	for i := range identities {
		var err error
		identities[i], err = age.GenerateHybridIdentity()
		Must(t, err)
	}
	recipientsFile := write(t, "\ufeff# team\r\n "+strings.ToUpper(identities[1].Recipient().String())+" \r\n")
	shared.sublet(t, "snapshot "+tenant.Name+" "+file+" --recipient "+identities[0].Recipient().String()+" --recipients-file "+recipientsFile)
	encrypted, keyFile := read(t, file), write(t, identities[0].String())
	Must(t, Holds(strings.HasPrefix(encrypted, "age-encryption.org/"), "the snapshot is not an age file"))

	mistaken := trySublet(t, "snapshot", tenant.Name, file, "--recipient", identities[0].String())
	Must(t, errors.Join(
		Contains(mistaken.Err, "private key"), Holds(!strings.Contains(mistaken.Err, identities[0].String()), "the error has the private key"),
		Contains(trySublet(t, "snapshot", tenant.Name, file, "--recipients-file", write(t, "# empty")).Err, "no recipient"),
		Same(read(t, file), encrypted),
		Contains(trySublet(t, "restore", name, file).Err, "nothing was changed", "--identity"),
		Contains(trySublet(t, "restore", name, file, "--identity", write(t, identities[2].String())).Err, "nothing was changed", "no available key"),
		Contains(trySublet(t, "restore", name, write(t, encrypted[:len(encrypted)-1]), "--identity", keyFile).Err, "nothing was changed", "damaged")))

	shared.sublet(t, "restore "+name+" "+file+" --identity "+keyFile)
	hasKeptSecret(t, shared.Tenant(t, name).Cluster)
	shell := shared.shell(t)
	shell.Stdin = encrypted
	shell.Run(t, program(), "restore", "--overwrite", name, "-", "--identity", write(t, identities[1].String()))
}
