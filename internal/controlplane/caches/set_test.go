package caches

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/sublet-dev/sublet/internal/store"
)

func decodeName(value []byte) (runtime.Object, error) {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: string(value)}}, nil
}

// Informers are loaded while two tenants write the same keys. Each write shows as
// soon as it has been awaited, and a handler hears of each version once, in order.
func TestCachesFollowTheStore(t *testing.T) {
	data, err := store.Open(t.Context(), t.TempDir(), make([]byte, store.KeySize))
	if err != nil {
		t.Fatal(err)
	}
	defer data.Close()
	var group sync.WaitGroup
	defer group.Wait()
	for tenant, space := range []*store.Space{data.Space("a"), data.Space("ab")} {
		set, err := Open(t.Context(), space, func(store.Entry) bool { return true }, func(err error) { t.Error(err) })
		if err != nil {
			t.Fatal(err)
		}
		for writer := range 8 {
			group.Go(func() {
				follow(t, set, space, Kind(fmt.Sprint("test/kind", writer)), rand.New(rand.NewPCG(uint64(tenant), uint64(writer))))
			})
		}
	}
}

func follow(t *testing.T, set *Set, space *store.Space, kind Kind, random *rand.Rand) {
	informer, loadAt := set.Informer(kind, decodeName), random.IntN(30)
	written, heard := map[string]int64{}, map[string]string{}
	finished := make(chan struct{})
	hear := func(before string, item any) {
		object := item.(*corev1.Namespace)
		if heard[object.Name] != before {
			t.Errorf("%s went from %q, but was last at %q", object.Name, before, heard[object.Name])
		}
		if heard[object.Name] = object.ResourceVersion; object.Name == "last" {
			close(finished)
		}
	}
	for i := range 61 {
		name := fmt.Sprint(random.IntN(5))
		if i == 60 {
			name = "last"
		}
		revision, _, err := space.Put(t.Context(), store.Entry{Key: string(kind) + "/" + name, Value: []byte(name), Revision: written[name]})
		if written[name] = revision; err == nil && i == loadAt {
			_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
				AddFunc:    func(item any) { hear("", item) },
				UpdateFunc: func(old, item any) { hear(old.(*corev1.Namespace).ResourceVersion, item) },
			})
		}
		if err != nil {
			t.Error(err)
			return
		}
		if i > loadAt {
			set.Await(t.Context(), revision)
			if item, _, _ := informer.GetIndexer().GetByKey(name); item == nil || item.(*corev1.Namespace).ResourceVersion != fmt.Sprint(revision) {
				t.Errorf("after writing revision %d the cache has %v", revision, item)
			}
		}
	}
	<-finished
	set.Await(t.Context(), written["last"])
	if state := set.State(kind); state != (KindState{true, len(written), len(written) - 1 + len("last"), written["last"]}) {
		t.Errorf("wrote %v, and the kind's state is %+v", written, state)
	}
	if !maps.EqualFunc(written, heard, func(revision int64, version string) bool { return fmt.Sprint(revision) == version }) {
		t.Errorf("wrote %v, heard %v", written, heard)
	}
}
