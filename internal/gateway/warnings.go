package gateway

import (
	"context"

	"k8s.io/apiserver/pkg/warning"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

type warningList []string

// AddWarning implements warning.Recorder.
func (l *warningList) AddWarning(_, text string) { *l = append(*l, text) }

// collectWarnings adds to handle's response the warnings that it records with warning.AddWarning.
func collectWarnings(handle admission.HandlerFunc) admission.HandlerFunc {
	return func(ctx context.Context, request admission.Request) admission.Response {
		var warnings warningList
		response := handle(warning.WithWarningRecorder(ctx, &warnings), request)
		return response.WithWarnings(warnings...)
	}
}
