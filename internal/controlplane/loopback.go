package controlplane

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
)

// loopbackConfig makes clients that call handlers in process. They hold no
// credential, so there is none to leak.
func loopbackConfig(transport http.RoundTripper) *rest.Config {
	return &rest.Config{
		Host:           "http://loopback",
		Transport:      transport,
		QPS:            -1,
		WarningHandler: rest.NoWarnings{},
		ContentConfig:  rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf},
	}
}

// loopback calls one tenant's API with all rights, under a user name.
type loopback struct {
	cluster *Cluster
	user    string
	syncer  bool
}

func (l loopback) RoundTrip(r *http.Request) (*http.Response, error) {
	// The caller's context may be another request's, so only its end carries over.
	ctx, cancel := context.WithCancel(l.cluster.ctx)
	stop := context.AfterFunc(r.Context(), cancel)
	ctx = request.WithUser(ctx, &user.DefaultInfo{Name: l.user, Groups: []string{user.SystemPrivilegedGroup, user.AllAuthenticated}})
	if l.syncer {
		ctx = context.WithValue(ctx, syncerKey{}, true)
	}
	return serveInProcess(l.cluster.trusted, r.Clone(ctx), func() { stop(); cancel() }), nil
}

// contextTransport is the shared handlers' loopback: it calls the tenant in the context.
type contextTransport struct{}

func (contextTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	c, err := clusterFrom(r.Context())
	if err != nil {
		return nil, err
	}
	return loopback{cluster: c, user: user.APIServerUser}.RoundTrip(r)
}

// handlerTransport answers requests from a handler.
type handlerTransport struct{ http.Handler }

func (h handlerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	return serveInProcess(h.Handler, r.Clone(r.Context()), func() {}), nil
}

// serveInProcess calls done when the caller no longer needs the handler to run.
func serveInProcess(handler http.Handler, r *http.Request, done func()) *http.Response {
	if r.Body == nil {
		r.Body = http.NoBody
	}
	w := &responseWriter{response: &http.Response{Request: r}, header: http.Header{}, started: make(chan struct{})}
	serve := func() {
		defer w.WriteHeader(http.StatusOK)
		defer func() {
			if recover() != nil { // The filter chain has logged it.
				w.WriteHeader(http.StatusInternalServerError)
			}
		}()
		handler.ServeHTTP(w, r)
	}
	if r.URL.Query().Get("watch") != "true" {
		defer done()
		body := &bytes.Buffer{}
		w.Writer, w.response.Body = body, io.NopCloser(body)
		serve()
		return w.response
	}
	reader, writer := io.Pipe()
	w.Writer, w.response.Body = writer, streamBody{reader, done}
	context.AfterFunc(r.Context(), func() { _ = writer.Close() })
	go func() {
		defer done()
		serve()
	}()
	<-w.started
	return w.response
}

type responseWriter struct {
	io.Writer
	response *http.Response
	header   http.Header
	once     sync.Once
	started  chan struct{}
}

func (w *responseWriter) Header() http.Header { return w.header }

func (w *responseWriter) WriteHeader(code int) {
	w.once.Do(func() {
		w.response.StatusCode, w.response.Header = code, w.header.Clone()
		close(w.started)
	})
}

func (w *responseWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.Writer.Write(p)
}

func (w *responseWriter) Flush() { w.WriteHeader(http.StatusOK) }

// CloseNotify is here because upstream's wrappers keep Flush only beside it.
func (w *responseWriter) CloseNotify() <-chan bool { return nil }

type streamBody struct {
	*io.PipeReader
	done func()
}

func (b streamBody) Close() error {
	b.done()
	return b.PipeReader.Close()
}
