package gateway

import (
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/translate"
)

// maxPage is the most HTML that is read to put the tenant's names back into its links.
const maxPage = 16 << 20

// stream passes logs, exec, attach, port-forward and proxies through as they are.
func (c *call) stream() error {
	if err := translate.CheckStreamContainer(c.query); err != nil && c.subresource != "log" {
		return err
	}
	out := c.in(c.info.Namespace)
	if strings.HasSuffix(c.r.URL.Path, "/") {
		out.path += "/"
	}
	proxy := &httputil.ReverseProxy{
		Transport:     c.tenant.streams,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0), // It would tell of each caller who hangs up.
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL, r.Out.Host = c.target(out), ""
			// The request goes out with the server's credential, which the host would lend to whoever these name.
			for name := range r.Out.Header {
				if name == "Authorization" || name == "Accept-Encoding" || strings.HasPrefix(name, "Impersonate-") || strings.HasPrefix(name, "X-Remote-") {
					delete(r.Out.Header, name)
				}
			}
			c.identify(r.Out.Header)
		},
		ModifyResponse: c.restoreStream,
		ErrorHandler:   func(w http.ResponseWriter, r *http.Request, _ error) { controlplane.WriteError(w, r, errUnreachable()) },
	}
	proxy.ServeHTTP(c.w, c.r)
	return nil
}

// restoreStream converts what the host has written: its own errors, and the links that its proxy has moved.
func (c *call) restoreStream(response *http.Response) error {
	if location := response.Header.Get("Location"); location != "" {
		response.Header.Set("Location", c.View.Restore(location))
	}
	mediaType := response.Header.Get("Content-Type")
	failed := response.StatusCode >= http.StatusBadRequest && strings.HasPrefix(mediaType, runtime.ContentTypeJSON)
	if !failed && (c.subresource != "proxy" || !strings.HasPrefix(mediaType, "text/html")) || response.Request.Method == http.MethodHead {
		return nil
	}
	body := response.Body
	page, err := io.ReadAll(io.LimitReader(body, maxPage))
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(strings.NewReader(c.View.Restore(string(page))), body), body}
	response.ContentLength = -1
	response.Header.Del("Content-Length")
	return err
}
