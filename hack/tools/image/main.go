// Image packs builds of sublet into container images, with no container runtime.
//
//	image [-push] REFERENCE DIR ARCH=PROGRAM...
//
// It writes DIR/sublet-image-ARCH.tar for each, in the format of "docker save".
// With -push it also sends them to the reference's registry, under one index.
package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"encoding/pem"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

func main() {
	log.SetFlags(0)
	push := flag.Bool("push", false, "push the images")
	if flag.Parse(); flag.NArg() < 3 {
		log.Fatal("usage: image [-push] REFERENCE DIR ARCH=PROGRAM...")
	}
	if err := run(flag.Arg(0), flag.Arg(1), flag.Args()[2:], *push); err != nil {
		log.Fatal(err)
	}
}

func run(reference, dir string, builds []string, push bool) error {
	tag, err := name.NewTag(reference)
	if err != nil {
		return err
	}
	var index v1.ImageIndex = empty.Index
	for _, build := range builds {
		arch, program, _ := strings.Cut(build, "=")
		image, err := pack(arch, program)
		if err == nil {
			err = tarball.WriteToFile(filepath.Join(dir, "sublet-image-"+arch+".tar"), tag, image)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", arch, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
	}
	if !push {
		return nil
	}
	return remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain))
}

func pack(arch, program string) (v1.Image, error) {
	content, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	var roots []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil { // A file cannot say that a root is trusted only in part.
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	var files bytes.Buffer
	w := tar.NewWriter(&files)
	add := func(path string, mode int64, content []byte) error {
		if err := w.WriteHeader(&tar.Header{Name: path, Mode: mode, Size: int64(len(content))}); err != nil {
			return err
		}
		_, err := w.Write(content)
		return err
	}
	if err := cmp.Or(add("sublet", 0o755, content), add("etc/ssl/certs/ca-certificates.crt", 0o644, roots), w.Close()); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil }, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Entrypoint: []string{"/sublet"}, User: "65532:65532"},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}
