package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
)

// containPanics makes a panic that upstream catches stop the tenant that it
// happened for, to be started anew, where it would have ended the process.
func containPanics() {
	utilruntime.ReallyCrash = false
	utilruntime.PanicHandlers = append(utilruntime.PanicHandlers, func(ctx context.Context, cause any) {
		if c, err := clusterFrom(ctx); err == nil && !isAbort(cause) {
			c.stop(fmt.Errorf("restarting after a panic: %v", cause))
		}
	})
}

func isAbort(cause any) bool {
	err, _ := cause.(error)
	return errors.Is(err, http.ErrAbortHandler)
}

// withRecovery fails just the request. Upstream's filter would now swallow an abort,
// and so pass a cut-off answer for a whole one.
func withRecovery(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if cause := recover(); isAbort(cause) {
				panic(cause)
			} else if cause != nil {
				klog.FromContext(r.Context()).Error(nil, "A request has caused a panic", "path", r.URL.Path, "panic", cause, "stack", string(debug.Stack()))
				WriteError(w, r, apierrors.NewInternalError(errors.New("the request has caused a panic; the server's log has more")))
			}
		}()
		next.ServeHTTP(w, r)
	})
}
