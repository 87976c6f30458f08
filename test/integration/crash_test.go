package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/sandbox"
	"github.com/sublet-dev/sublet/internal/server"
	"github.com/sublet-dev/sublet/internal/store"
	. "github.com/sublet-dev/sublet/test/harness"
)

// serverCommand makes the test binary a server that can be killed. "sublet serve" rejects the embedded host's loopback address.
const serverCommand = "test-server"

func runServerProcess(dir, address string) error {
	host, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	if _, err := server.LockDir(dir); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	if err != nil {
		return err
	}
	return server.Run(context.Background(), server.Config{
		Host: host, Dir: dir, Listener: listener, Endpoint: "https://" + address, DialPod: sandbox.DialPod, Clock: clock.RealClock{},
		Ready: func(context.Context) error { _, err := fmt.Println("serving"); return err },
	})
}

// crashTest kills a server during operations on tenants.
type crashTest struct {
	*world
	random  *rand.Rand
	process *Process
	// writer gets ConfigMaps and claims throughout. subject is put to sleep, copied and restored.
	writer, subject *Tenant
	// acknowledged has the writer's ConfigMaps, and volumes its claims' volumes by claim name.
	acknowledged sets.Set[string]
	volumes      map[string]string
	// subjectVolumes may be replaced by a restore, and must then be retained.
	subjectVolumes []string
	snapshotFile   string
	round          int
}

func (c *crashTest) startServer(t *testing.T, data string) {
	t.Helper()
	self, err := os.Executable()
	Must(t, err)
	c.process = c.shell(t).Start(t, "serving", self, serverCommand, filepath.Join(c.dir, data), c.address)
}

// killWithin kills the server at a random time within limit. The delay picks the crash point, and waits for nothing.
func (c *crashTest) killWithin(limit time.Duration) {
	time.Sleep(time.Duration(c.random.Int64N(int64(limit))))
	c.process.Stop(syscall.SIGKILL)
}

// startWriting creates ConfigMaps until the returned function is called.
func (c *crashTest) startWriting(t *testing.T) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		for ticks := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-ticks {
			written := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "write-"}}
			if c.writer.Create(ctx, written) == nil {
				c.acknowledged.Insert("default/" + written.Name)
			}
		}
	})
	return func() { cancel(); writing.Wait() }
}

// killDuringCommand runs a command of the CLI, and kills the server within limit after hasBegun passes.
func (c *crashTest) killDuringCommand(t *testing.T, limit time.Duration, hasBegun func() bool, args ...string) {
	t.Helper()
	command := c.shell(t).Start(t, "", program(), args...)
	for deadline := time.Now().Add(time.Minute); !hasBegun() && !command.HasExited(); time.Sleep(time.Millisecond) {
		Must(t, Holds(time.Now().Before(deadline), "sublet %q has not begun: %s", args, command.Output()))
	}
	c.killWithin(limit)
	command.Stop(syscall.SIGINT)
}

// Each operation kills the server, and returns what completes the operation on the next server.
func (c *crashTest) crashCreate(t *testing.T) (complete func()) {
	name := fmt.Sprint("created-", c.round)
	c.Put(t, tenantYAML, name, "mode: "+[]string{"Virtual", "Gateway"}[c.random.IntN(2)])
	c.killWithin(300 * time.Millisecond)
	return func() { runPod(t, c.Tenant(t, name), "web") }
}

func (c *crashTest) crashDelete(t *testing.T) (complete func()) {
	name := fmt.Sprint("deleted-", c.round)
	c.Put(t, tenantYAML, name, "")
	if c.random.IntN(2) == 0 { // Otherwise the deletion races with the creation.
		runPod(t, c.Tenant(t, name), "web")
	}
	Must(t, c.Delete(t.Context(), &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	c.killWithin(100 * time.Millisecond)
	return func() {} // The test's end checks that it is gone.
}

func (c *crashTest) crashSleep(t *testing.T) (complete func()) {
	pod := c.subject.ReadyPod(t, "web")
	Edit(t, c.Cluster, c.subject.Name, "", func(tenant *v1alpha1.Tenant) {
		metav1.SetMetaDataAnnotation(&tenant.ObjectMeta, v1alpha1.AsleepAnnotation, "true")
	})
	c.killWithin(100 * time.Millisecond)
	return func() {
		c.AwaitReason(t, c.subject.Name, v1alpha1.ReasonAsleep)
		Must(t, Same(c.subject.ReadyPod(t, "web").UID, pod.UID))
	}
}

func (c *crashTest) crashSnapshot(t *testing.T) (complete func()) {
	directory := t.TempDir()
	file := filepath.Join(directory, "snapshot")
	c.killDuringCommand(t, 50*time.Millisecond, func() bool {
		files, _ := os.ReadDir(directory)
		return len(files) > 0
	}, "snapshot", c.subject.Name, file)
	return func() {
		if _, err := os.Stat(file); err == nil { // A file that exists is complete, which the next restore shows.
			c.snapshotFile = file
		}
	}
}

func (c *crashTest) crashRestore(t *testing.T) (complete func()) {
	c.subjectVolumes = append(c.subjectVolumes, c.createBoundClaim(t, c.subject, fmt.Sprint("newer-", c.round), corev1.PersistentVolumeReclaimDelete))
	args := []string{"restore", c.subject.Name, c.snapshotFile, "--overwrite"}
	if c.round%2 == 0 {
		args = []string{"server", "restore", filepath.Join(c.dir, "backup"), "--overwrite", "--tenant", c.subject.Name}
	}
	c.killDuringCommand(t, 400*time.Millisecond, func() bool {
		return metav1.HasAnnotation(Await[v1alpha1.Tenant](t, c.Cluster, c.subject.Name, nil).ObjectMeta, v1alpha1.RestoringAnnotation)
	}, args...)
	return func() {
		c.shell(t).Run(t, program(), args...)
		c.subject = c.Tenant(t, c.subject.Name)
	}
}

// checkData fails unless the running server has the expected writes, and every volume is safe.
func (c *crashTest) checkData(t *testing.T, expected sets.Set[string]) {
	t.Helper()
	for name, volume := range c.volumes {
		waitForBinding(t, c.writer.Cluster, name, volume)
		waitForBinding(t, c.Cluster, onHost(c.writer, name), volume)
	}
	Must(t, Same(sets.List(expected.Difference(sets.New(c.writer.Names(t, &corev1.ConfigMapList{})...))), []string{}))
	for _, name := range c.subjectVolumes {
		volume := Await[corev1.PersistentVolume](t, c.Cluster, name, nil)
		if volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
			waitForBinding(t, c.Cluster, volume.Spec.ClaimRef.Namespace+"/"+volume.Spec.ClaimRef.Name, name)
		}
	}
}

// SUBLET_CRASH_SEED picks other operations and crash points.
func TestCrashes(t *testing.T) {
	t.Parallel()
	seed, _ := strconv.ParseUint(os.Getenv("SUBLET_CRASH_SEED"), 10, 64)
	c := &crashTest{world: ownWorld(t), random: rand.New(rand.NewPCG(seed, 0)), acknowledged: sets.New[string](), volumes: map[string]string{}}
	c.addDiskClasses(t)
	c.writer, c.subject = c.NewTenant(t, withDisks), c.NewTenant(t, withDisks)
	for _, tenant := range []*Tenant{c.writer, c.subject} {
		Await[storagev1.StorageClass](t, tenant.Cluster, "disks", nil)
	}
	c.subject.Put(t, keptSecret)
	runPod(t, c.subject, "web")
	c.subjectVolumes = []string{c.createBoundClaim(t, c.subject, "data", corev1.PersistentVolumeReclaimDelete)}
	c.snapshotFile = filepath.Join(c.dir, "snapshot")
	c.sublet(t, "snapshot "+c.subject.Name+" "+c.snapshotFile)
	c.sublet(t, "server backup "+filepath.Join(c.dir, "backup"))
	Must(t, c.stop())
	c.startServer(t, "data")

	operations := slices.Repeat([]func(*testing.T) func(){c.crashCreate, c.crashDelete, c.crashSleep, c.crashSnapshot, c.crashRestore}, 2)
	c.random.Shuffle(len(operations), func(i, j int) { operations[i], operations[j] = operations[j], operations[i] })
	var writesInCopy []sets.Set[string]
	for c.round = range operations {
		claim := fmt.Sprint("claim-", c.round)
		c.volumes[claim] = c.createBoundClaim(t, c.writer, claim, corev1.PersistentVolumeReclaimDelete)
		stopWriting := c.startWriting(t)
		complete := operations[c.round](t)
		stopWriting()
		c.copyStore(t, "data", fmt.Sprint("copy-", c.round))
		writesInCopy = append(writesInCopy, c.acknowledged.Clone())

		c.startServer(t, "data")
		complete()
		c.checkData(t, c.acknowledged)
		hasKeptSecret(t, c.subject.Cluster)
		if c.round%4 == 1 {
			older := c.random.IntN(c.round)
			c.killWithin(50 * time.Millisecond)
			c.startServer(t, fmt.Sprint("copy-", older))
			c.checkData(t, writesInCopy[older])
			c.killWithin(50 * time.Millisecond)
			c.startServer(t, "data")
			c.checkData(t, c.acknowledged)
		}
	}
	Must(t, Holds(len(c.acknowledged) >= len(operations), "only %d writes were acknowledged", len(c.acknowledged)))

	Must(t, c.DeleteAllOf(t.Context(), &v1alpha1.Tenant{}))
	Eventually(t, func() error { return Same(c.Names(t, &v1alpha1.TenantList{}), nil) })
	for _, list := range []client.ObjectList{&corev1.NamespaceList{}, &rbacv1.ClusterRoleList{}, &rbacv1.ClusterRoleBindingList{}, &v1alpha1.ClusterResourceQuotaList{}} {
		Eventually(t, func() error {
			return Same(c.Names(t, list, client.HasLabels{v1alpha1.TenantLabel}, client.MatchingLabels{v1alpha1.ComponentLabel: "cluster"}), nil)
		})
	}
	c.process.Stop(syscall.SIGKILL)
	data, err := store.Open(t.Context(), filepath.Join(c.dir, "data", "store"), make([]byte, store.KeySize))
	Must(t, err)
	defer data.Close()
	spaces, err := data.ListSpaces(t.Context())
	Must(t, errors.Join(err, Same(spaces, []string{"server"})))
}
