package store

import (
	"os"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// newLogger passes on etcd's errors, but for one. A new store checks its version
// before its first batch is committed, and succeeds at the next check.
func newLogger() *zap.Logger {
	return zap.New(withoutFirstCheck{zapcore.NewCore(zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig()), zapcore.Lock(os.Stderr), zap.ErrorLevel)})
}

type withoutFirstCheck struct{ zapcore.Core }

func (w withoutFirstCheck) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if w.Enabled(entry.Level) {
		return checked.AddCore(entry, w)
	}
	return checked
}

func (w withoutFirstCheck) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	for _, field := range fields {
		if err, ok := field.Interface.(error); ok && strings.HasSuffix(err.Error(), "missing term information") {
			return nil
		}
	}
	return w.Core.Write(entry, fields)
}
