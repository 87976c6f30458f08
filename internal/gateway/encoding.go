package gateway

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/warning"
	"sigs.k8s.io/yaml"
)

// Everything is converted as JSON, and is JSON between the gateway and the host.

// maxBody is the host's own limit.
const maxBody = 3 << 20

func (c *call) contentType() string {
	mediaType, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type")) // One that cannot be read counts as none.
	return cmp.Or(mediaType, runtime.ContentTypeJSON)
}

func (c *call) isApply() bool { return c.contentType() == string(types.ApplyYAMLPatchType) }

// readBody returns JSON, or nothing.
func (c *call) readBody() (string, error) {
	body, err := io.ReadAll(io.LimitReader(c.r.Body, maxBody+1))
	switch mediaType := c.contentType(); {
	case err != nil || len(body) == 0:
	case len(body) > maxBody:
		return "", apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", maxBody))
	case mediaType == runtime.ContentTypeProtobuf:
		body, err = c.fromProtobuf(body)
	case (mediaType == runtime.ContentTypeYAML || c.isApply()) && (!json.Valid(body) || c.isApply()):
		body, err = c.fromYAML(body)
	case mediaType != runtime.ContentTypeYAML && !strings.HasSuffix(mediaType, "json"):
		return "", negotiation.NewUnsupportedMediaTypeError([]string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf})
	default:
		err = json.Unmarshal(body, new(json.RawMessage))
	}
	if err != nil {
		return "", apierrors.NewBadRequest(err.Error())
	}
	return string(body), nil
}

func (c *call) fromProtobuf(body []byte) ([]byte, error) {
	object, kind, err := c.gateway.codecs.UniversalDeserializer().Decode(body, nil, nil)
	if err != nil {
		return nil, err
	}
	object.GetObjectKind().SetGroupVersionKind(*kind)
	return json.Marshal(object)
}

// fromYAML reports repeated keys as the host would have, since they do not survive.
func (c *call) fromYAML(body []byte) ([]byte, error) {
	converted, repeated := yaml.YAMLToJSONStrict(body)
	if repeated == nil {
		return converted, nil
	}
	converted, err := yaml.YAMLToJSON(body)
	switch validation := c.query.Get("fieldValidation"); {
	case err != nil:
		return nil, fmt.Errorf("error decoding YAML: %w", err)
	case validation == metav1.FieldValidationStrict:
		return nil, fmt.Errorf("error strict decoding YAML: %w", repeated)
	case validation != metav1.FieldValidationIgnore:
		warning.AddWarning(c.r.Context(), "", strings.Join(strings.Fields(repeated.Error()), " "))
	}
	return converted, nil
}

// jsonAccept asks for the forms that the caller does, such as a table, in JSON.
func jsonAccept(r *http.Request) string {
	accept := strings.Join(r.Header.Values("Accept"), ",")
	for _, other := range []string{runtime.ContentTypeProtobuf, runtime.ContentTypeYAML} {
		accept = strings.ReplaceAll(accept, other, runtime.ContentTypeJSON)
	}
	return accept
}

// replyType is JSON whenever the caller takes that, since it needs no more work.
func (c *call) replyType() string {
	accept := strings.Join(c.r.Header.Values("Accept"), ",")
	for _, other := range []string{runtime.ContentTypeProtobuf, runtime.ContentTypeYAML} {
		if strings.Contains(accept, other) && !strings.Contains(accept, runtime.ContentTypeJSON) && !strings.Contains(accept, "*/*") {
			return other
		}
	}
	return runtime.ContentTypeJSON
}

func (c *call) serializer() runtime.SerializerInfo {
	info, _ := runtime.SerializerInfoForMediaType(c.gateway.codecs.SupportedMediaTypes(), c.replyType())
	return info
}

func (c *call) encode(document string) ([]byte, error) {
	switch c.replyType() {
	case runtime.ContentTypeJSON:
		return []byte(document), nil
	case runtime.ContentTypeYAML:
		return yaml.JSONToYAML([]byte(document))
	}
	object, _, err := c.gateway.codecs.UniversalDeserializer().Decode([]byte(document), nil, nil)
	if err != nil {
		return nil, negotiation.NewNotAcceptableError([]string{runtime.ContentTypeJSON, runtime.ContentTypeYAML})
	}
	return runtime.Encode(c.serializer().Serializer, object)
}

// reply passes on the host's answer, in the tenant's names.
func (c *call) reply(got answer) (err error) {
	header, body := c.w.Header(), []byte(nil)
	if strings.HasPrefix(got.header.Get("Content-Type"), runtime.ContentTypeJSON) {
		if body, err = c.encode(c.document(got.body, c.info.Verb == "list" || c.info.Verb == "deletecollection")); err != nil {
			return err
		}
		header.Set("Content-Type", c.replyType())
	} else {
		body = []byte(c.View.Restore(got.body))
		header.Set("Content-Type", "text/plain; charset=utf-8")
	}
	c.passHeaders(got)
	c.w.WriteHeader(got.code)
	_, _ = c.w.Write(body)
	return nil
}

func (c *call) passHeaders(got answer) {
	for _, name := range []string{"Warning", "Retry-After"} {
		for _, value := range got.header[name] {
			c.w.Header().Add(name, c.View.Restore(value))
		}
	}
}
