package gateway

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sublet-dev/sublet/internal/gateway/splice"
)

// listsAtOnce is how many namespaces are read together.
const listsAtOnce = 8

// cursor is where a list across namespaces goes on. Its JSON is the continue token.
type cursor struct {
	Version   string `json:"rv"`
	Namespace string `json:"namespace"`
	// Continue is the host's token within that namespace.
	Continue string `json:"continue,omitempty"`
}

// page is one of a list across namespaces, in the host's names.
type page struct {
	cursor
	limit int
	// first is the host's first answer, which has the list's kind and a table's columns. It may be a failure.
	first answer
	items []string
	more  bool
}

func itemsKey(list string) string {
	if gjson.Get(list, "columnDefinitions").Exists() {
		return "rows"
	}
	return "items"
}

// listEverywhere asks for each of the tenant's namespaces as of one resourceVersion. The host is never asked about any other.
func (c *call) listEverywhere() error {
	p := &page{}
	if token := c.query.Get("continue"); token != "" {
		decoded, err := base64.RawURLEncoding.DecodeString(token)
		if err != nil || json.Unmarshal(decoded, &p.cursor) != nil {
			return apierrors.NewBadRequest("the continue token is not valid")
		}
	}
	var err error
	if p.limit, err = strconv.Atoi(cmp.Or(c.query.Get("limit"), "0")); err != nil {
		return apierrors.NewBadRequest("limit is not a number")
	}
	from, found := slices.BinarySearch(c.namespaces, p.Namespace)
	if !found {
		p.Continue = ""
	}
	// With none left, one that does not exist gives an empty list of the right kind.
	left := c.namespaces[from:]
	if len(left) == 0 {
		left = []string{""}
	}
	for size := 1; len(left) > 0 && !p.more; left, size = left[min(size, len(left)):], listsAtOnce {
		if err := c.fill(p, left[:min(size, len(left))]); err != nil {
			return err
		}
		if !p.first.ok() {
			return c.reply(p.first)
		}
	}
	c.tenant.history.recordList(c.resource, revision(p.Version), c.namespaces)
	list := metav1.ListMeta{ResourceVersion: p.Version}
	if token, _ := json.Marshal(p.cursor); p.more {
		list.Continue = base64.RawURLEncoding.EncodeToString(token)
	}
	metadata, _ := json.Marshal(list)
	p.first.body = splice.Set(splice.Set(p.first.body, "metadata", string(metadata)), itemsKey(p.first.body), splice.Array(p.items))
	return c.reply(p.first)
}

// fill adds some namespaces to the page, until it is full.
func (c *call) fill(p *page, namespaces []string) error {
	if p.limit > 0 && len(p.items) >= p.limit {
		p.Namespace, p.more = namespaces[0], true
		return nil
	}
	answers := make([]answer, len(namespaces))
	group, ctx := errgroup.WithContext(c.r.Context())
	for i, namespace := range namespaces {
		group.Go(func() (err error) {
			answers[i], err = c.ask(ctx, c.next(p, namespace))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for i, got := range answers {
		if p.first.code == 0 || !got.ok() {
			p.first = got
		}
		if !got.ok() {
			return nil
		}
		items := splice.Elements(gjson.Get(got.body, itemsKey(got.body)).Raw)
		if p.limit > 0 && len(p.items)+len(items) > p.limit && i > 0 { // It was asked for before the others had taken their room.
			return c.fill(p, namespaces[i:])
		}
		p.items, p.Version = append(p.items, items...), cmp.Or(p.Version, gjson.Get(got.body, "metadata.resourceVersion").Str)
		if p.Namespace, p.Continue = namespaces[i], gjson.Get(got.body, "metadata.continue").Str; p.Continue != "" {
			p.more = true
			return nil
		}
	}
	return nil
}

func (c *call) next(p *page, namespace string) hostRequest {
	out := c.in(namespace)
	if out.query.Del("continue"); p.limit > 0 {
		out.query.Set("limit", strconv.Itoa(p.limit-len(p.items)))
	}
	if p.Continue == "" && p.Version == "" && out.query.Get("resourceVersionMatch") == string(metav1.ResourceVersionMatchExact) {
		return out
	}
	// An older list than the newest could have objects of a namespace that has gone.
	out.query.Del("resourceVersion")
	out.query.Del("resourceVersionMatch")
	if p.Continue != "" {
		out.query.Set("continue", p.Continue)
	} else if p.Version != "" {
		out.query.Set("resourceVersion", p.Version)
		out.query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchExact))
	}
	return out
}
