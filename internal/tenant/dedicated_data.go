package tenant

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"golang.org/x/sync/errgroup"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// podStoreEmptyMessage is the error of a pod whose store has no tenant. Servers of other releases compare it, so it is a stored format.
const podStoreEmptyMessage = "its pod's store has no data; restore it, or delete the Tenant"

// line is one of a stream of entries. The last has no key, so a stream that has been cut short is known.
type line struct {
	Key   string `json:"key,omitempty"`
	Value []byte `json:"value,omitempty"`
	Error string `json:"error,omitempty"`
}

func sendEntries(w io.Writer, all entries) error {
	encoder, last := json.NewEncoder(w), line{}
	if err := all(func(key string, value []byte) error { return encoder.Encode(line{Key: key, Value: value}) }); err != nil {
		last.Error = err.Error()
	}
	return encoder.Encode(last)
}

func receiveEntries(r io.Reader) entries {
	return func(add func(key string, value []byte) error) error {
		for decoder := json.NewDecoder(r); ; {
			var next line
			switch err := decoder.Decode(&next); {
			case err != nil:
				return fmt.Errorf("the stream of the tenant's data was interrupted: %w", err)
			case next.Error != "":
				return errors.New(next.Error)
			case next.Key == "":
				return nil
			}
			if err := add(next.Key, next.Value); err != nil {
				return err
			}
		}
	}
}

// callPod passes on the entries in the answer of the tenant's pod.
func (r *Reconciler) callPod(ctx context.Context, tenant *v1alpha1.Tenant, method string, body io.Reader, add func(key string, value []byte) error) error {
	link := r.linkTo(tenant, podWait)
	defer link.Close()
	request, err := http.NewRequestWithContext(ctx, method, "https://"+podHost+dataPath, body)
	if err != nil {
		return err
	}
	response, err := link.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return receiveEntries(response.Body)(add)
}

func (r *Reconciler) exportPod(ctx context.Context, tenant *v1alpha1.Tenant) entries {
	return func(add func(key string, value []byte) error) error {
		release, err := r.hold(ctx, tenant)
		if err != nil {
			return err
		}
		defer release()
		return r.callPod(ctx, tenant, http.MethodGet, nil, add)
	}
}

// replacePod gives the shared server its copy of the record too.
func (r *Reconciler) replacePod(ctx context.Context, tenant *v1alpha1.Tenant, with entries) error {
	var record []byte
	reader, writer := io.Pipe()
	var sending errgroup.Group
	sending.Go(func() (err error) {
		defer writer.Close()
		_ = sendEntries(writer, func(add func(key string, value []byte) error) error { // The pod's answer says if it did not get them.
			err = with(func(key string, value []byte) error {
				if key == recordKey {
					record = bytes.Clone(value)
				}
				return add(key, value)
			})
			return err
		})
		return err
	})
	err := r.callPod(ctx, tenant, http.MethodPut, reader, discardEntry)
	_ = reader.Close()
	if err := cmp.Or(err, sending.Wait()); err != nil {
		return err
	}
	return replaceSpace(ctx, r.Store.Space(tenant.UID), func(add func(key string, value []byte) error) error {
		if record == nil {
			return nil
		}
		return add(recordKey, record)
	})
}

// serveData is the pod's end.
func (l *Lone) serveData(w http.ResponseWriter, r *http.Request) {
	ctx, space := r.Context(), l.Store.Space(loneSpace)
	_ = sendEntries(w, func(add func(key string, value []byte) error) error {
		if r.Method == http.MethodGet {
			if stored, err := readRecord(ctx, space); err != nil || stored == nil {
				return cmp.Or(err, errors.New(podStoreEmptyMessage))
			}
			return exportSpace(ctx, space)(add)
		}
		l.busy.Lock()
		defer l.busy.Unlock()
		orders, _, err := ReadOrders(ctx, l.Live, l.Namespace)
		if err != nil || !isRestoring(&orders.Tenant) {
			return cmp.Or(err, errors.New("the tenant is not being restored"))
		}
		l.StopAll()
		return replaceSpace(ctx, space, receiveEntries(r.Body))
	})
}
