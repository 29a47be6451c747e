// Package failure gives every failure a stable code, its evidence and a next
// step, and tells Terraform's errors apart by what a retry can do for them.
package failure

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Error is a failure that explains itself. It is stored with runs and served
// by the API unchanged.
type Error struct {
	Code     Code     `json:"code"`
	Message  string   `json:"message"`
	Address  string   `json:"address,omitempty"` // the Terraform resource concerned
	Evidence []string `json:"evidence,omitempty"`
	Advice   string   `json:"advice,omitempty"`
	// Subject, in the reason for a hold, is a digest of the facts that an approval answers.
	Subject string `json:"subject,omitempty"`
	// NoCopy, in a state_conflict, means that this host has nothing to restore.
	NoCopy bool `json:"no_copy,omitempty"`
}

// New returns a failure with the code's standard advice.
func New(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...), Advice: codes[code].advice}
}

// From returns the failure inside err, or else describes err under the
// fallback code. It returns nil for nil.
func From(err error, fallback Code) *Error {
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	return New(fallback, "%v", err)
}

// CodeOf returns the code of the failure inside err, or "" if there is none.
func CodeOf(err error) Code {
	if known, ok := errors.AsType[*Error](err); ok && known != nil {
		return known.Code
	}
	return ""
}

// Flatten puts a failure on one line, undoing Terraform's wrapping.
func Flatten(err error) string {
	if err == nil {
		return ""
	}
	e := From(err, HostError)
	return strings.Join(strings.Fields(e.Message+" "+strings.Join(e.Evidence, " ")), " ")
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.Message }

// With returns a copy of e with one more line of evidence.
func (e *Error) With(format string, args ...any) *Error {
	more := *e
	more.Evidence = slices.Concat(e.Evidence, []string{fmt.Sprintf(format, args...)})
	return &more
}

// Advise returns a copy of e with more specific advice.
func (e *Error) Advise(format string, args ...any) *Error {
	advised := *e
	advised.Advice = fmt.Sprintf(format, args...)
	return &advised
}

// ForTask returns a copy of e in which the commands of the standard advice name a task. It returns nil for nil.
func (e *Error) ForTask(task string) *Error {
	if e == nil {
		return nil
	}
	return e.Advise("%s", strings.ReplaceAll(e.Advice, " TASK`", " "+task+"`"))
}

// Has reports whether there is a failure, and it has this code.
func (e *Error) Has(code Code) bool { return e != nil && e.Code == code }

// IsHeld reports whether there is a failure, and it is the reason for a hold.
func (e *Error) IsHeld() bool { return e != nil && e.Code.Class() == Held }

// WithDetail returns the message and the start of the first evidence, on one line. Terraform's summary alone may say only "Invalid function argument".
func (e *Error) WithDetail() string {
	if len(e.Evidence) == 0 {
		return e.Message
	}
	detail := []rune(strings.Join(strings.Fields(e.Evidence[0]), " "))
	if len(detail) > maxInline {
		detail = append(detail[:maxInline], '…')
	}
	return e.Message + ": " + string(detail)
}
