package failure

import "strings"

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
