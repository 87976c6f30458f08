package volumes

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/translate"
)

const (
	// ended is a script's last word: a stream that breaks off can look like one that has succeeded.
	ended = "ended\n"

	// surveyScript prints the root's owner, and then each owner below it.
	surveyScript = `stat -c '%u %g' .
find . -mindepth 1 -path ./lost+found -prune -o -exec stat -c '%u %g' {} + 2>/dev/null | awk '!seen[$0]++'
echo ended`
	maxSurvey = 1 << 20

	// packScript allows for files that go while it reads. It ends only once its input does, since
	// container runtimes drop the output that is still on its way then.
	packScript = `exec 3>&1
errors=$({ tar -cf - . 2>&1 >&3 || echo "tar: status $?"; } |
  grep -v -e ': No such file or directory$' -e ': socket ignored$' -e 'lost+found.*: Permission denied$' -e 'previous errors$' -e '^tar: status 1$' | head)
[ -z "$errors" ] || { echo "$errors" >&2; exit 1; }
read -r line
echo ended`
	// maxPadding is what a tar may write after its last file.
	maxPadding = 1 << 20
	// packedBits is how much of a user's or a group's number BusyBox's tar writes.
	packedBits = 1<<24 - 1
)

// Read passes on the data of a bound host claim. Call it within RunWithoutWriters.
func (c *Copier) Read(ctx context.Context, claim *corev1.PersistentVolumeClaim, take func(archive.Volume, archive.Files) error) error {
	user, err := c.userOf(ctx, claim)
	if err != nil {
		return err
	}
	if user != nil && slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
		return errors.New("it is ReadWriteOncePod, and a pod has it; pass --pause to stop the tenant's pods during the copy")
	}
	helper := translate.VolumeHelper{Claim: claim.Name, Beside: user, ReadOnly: true}
	if c.Tenant.IsRestricted() { // No pod may be root, so a first one finds out who can read.
		err := c.with(ctx, c.Tenant.VolumeHelper(helper), func(pod *corev1.Pod) error {
			owners, err := c.survey(ctx, pod)
			helper.User, helper.Groups = likeliest(owners)
			return err
		})
		if err != nil {
			return err
		}
	}
	err = c.with(ctx, c.Tenant.VolumeHelper(helper), func(pod *corev1.Pod) error {
		owners, err := c.survey(ctx, pod)
		if err != nil {
			return err
		}
		volume := archive.Volume{Claim: archive.Claim(translate.Origin(claim)), Owners: owners[1:]}
		return take(volume, func(add func(*tar.Header, io.Reader) error) error { return c.pack(ctx, pod, owners, add) })
	})
	if err != nil && c.Tenant.IsRestricted() && strings.Contains(err.Error(), "Permission denied") {
		return fmt.Errorf("%w; under podSecurity: restricted it reads as one user, so set baseline for the while", err)
	}
	return err
}

// userOf returns a pod that has the claim mounted, or nil. It waits for those that are stopping, as after "sublet sleep".
func (c *Copier) userOf(ctx context.Context, claim *corev1.PersistentVolumeClaim) (user *corev1.Pod, _ error) {
	err := wait.PollUntilContextTimeout(ctx, 5*pollInterval, startTimeout, true, func(ctx context.Context) (bool, error) {
		pods := &corev1.PodList{}
		err := c.Live.List(ctx, pods, client.InNamespace(claim.Namespace), client.HasLabels{translate.NameKey})
		users := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
			return pod.Spec.NodeName == "" || podutil.IsPodTerminal(&pod) ||
				!slices.Contains(translate.References(&pod), translate.Reference{Kind: translate.KindClaim, Name: claim.Name})
		})
		if i := slices.IndexFunc(users, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil }); i >= 0 {
			user = &users[i]
		}
		return user != nil || len(users) == 0, err
	})
	if err != nil {
		return nil, fmt.Errorf("waiting for its pods to stop: %w", err)
	}
	return user, nil
}

// survey returns the root's owner first.
func (c *Copier) survey(ctx context.Context, helper *corev1.Pod) (owners []archive.Owner, _ error) {
	out := &head{room: maxSurvey}
	if err := c.exec(ctx, helper, surveyScript, nil, out); err != nil {
		return nil, err
	}
	lines, whole := strings.CutSuffix(out.String(), ended)
	if !whole || lines == "" {
		return nil, errors.New("the list of its files' owners is cut short")
	}
	for line := range strings.Lines(lines) {
		var owner archive.Owner
		if _, err := fmt.Sscan(line, &owner.User, &owner.Group); err != nil {
			return nil, fmt.Errorf("reading its files' owners: %w", err)
		}
		owners = append(owners, owner)
	}
	return owners, nil
}

// likeliest picks a user other than root, if there is one, and gives it every group.
func likeliest(owners []archive.Owner) (user int64, groups []int64) {
	for _, owner := range owners {
		user, groups = cmp.Or(owner.User, user), append(groups, owner.Group)
	}
	slices.Sort(groups)
	return user, slices.Compact(groups)
}

func (c *Copier) pack(ctx context.Context, helper *corev1.Pod, owners []archive.Owner, add func(*tar.Header, io.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	packed, out := io.Pipe()
	in, release := io.Pipe()
	defer packed.Close()
	defer release.Close()
	go func() { _ = out.CloseWithError(c.exec(ctx, helper, packScript, in, out)) }()
	whole := map[archive.Owner]archive.Owner{}
	for _, owner := range owners {
		whole[archive.Owner{User: owner.User & packedBits, Group: owner.Group & packedBits}] = owner
	}
	for files := tar.NewReader(packed); ; {
		file, err := files.Next()
		switch {
		case errors.Is(err, io.EOF):
			_ = release.Close()
			rest, err := io.ReadAll(io.LimitReader(packed, maxPadding))
			if err == nil && !strings.HasSuffix(string(rest), ended) {
				return errors.New("the stream from the helper pod broke off")
			}
			return err
		case err != nil:
			return err
		case file.Typeflag == tar.TypeChar || file.Typeflag == tar.TypeBlock || strings.HasPrefix(path.Clean(file.Name)+"/", "lost+found/"):
			continue
		case file.Typeflag == tar.TypeLink:
			file.Linkname = path.Clean(file.Linkname)
		}
		if owner, ok := whole[archive.Owner{User: int64(file.Uid), Group: int64(file.Gid)}]; ok {
			file.Uid, file.Gid = int(owner.User), int(owner.Group)
		}
		file.Name = path.Clean(file.Name)
		if err := add(file, files); err != nil {
			return err
		}
	}
}
