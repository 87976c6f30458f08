package harness

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// patience is generous, as it costs nothing when a test passes.
const patience = 90 * time.Second

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Refused ends the test unless err is an error that mentions each of the words.
func Refused(t testing.TB, err error, words ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("it was accepted; want an error with %q", words)
	}
	Must(t, Contains(err.Error(), words...))
}

// Eventually waits until check passes.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(min(5*time.Millisecond+time.Since(start)/10, time.Second)) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(start) > patience {
			t.Fatalf("after %s: %v", patience, err)
		}
	}
}

// Same is an error that shows the difference, if there is one.
func Same[T any](got, want T) error {
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("(-want +got)\n%s", diff)
	}
	return nil
}

// Contains is an error unless text has each of the words.
func Contains(text string, words ...string) error {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return fmt.Errorf("no %q in: %s", word, text)
		}
	}
	return nil
}

// Holds is an error with the message unless condition is true.
func Holds(condition bool, format string, args ...any) error {
	if condition {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Fails is an error unless err is one that is accepts.
func Fails(err error, is func(error) bool) error {
	if is(err) {
		return nil
	}
	return errors.Join(errors.New("it did not fail in the way expected"), err)
}

// Steps returns what runs a subtest, and ends the test if that fails.
func Steps(t *testing.T) func(name string, do func(t *testing.T)) {
	return func(name string, do func(t *testing.T)) {
		if !t.Run(name, do) {
			t.FailNow()
		}
	}
}
