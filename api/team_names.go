package api

import (
	"bytes"
	"net/http"
	"regexp"
	"slices"
)

// hiddenName stands for another team's task in a reason, an advice or a log.
const hiddenName = "(hidden)"

// taskMention finds a task's name where Lockstep's messages have one: in a command, and in quotes,
// which JSON escapes, after "task" or "renamed from".
var taskMention = regexp.MustCompile(`(?:\b(?:task|renamed from) \\?"|\blockstep task [a-z]+ (?:-[\w-]+ )*)([\pL\pN_-]+)`)

// nameHider takes other teams' tasks out of the text of an answer. Reasons and logs are stored as text, and
// are passed on from other members, so this is the one place that they all go through.
type nameHider struct {
	http.ResponseWriter
	hides func(name string) bool
	line  []byte // kept until it is whole, since a write may end within a name
}

func (h *nameHider) Unwrap() http.ResponseWriter { return h.ResponseWriter }

func (h *nameHider) WriteHeader(code int) {
	h.Header().Del("Content-Length") // of another member's answer
	h.ResponseWriter.WriteHeader(code)
}

func (h *nameHider) Write(p []byte) (int, error) {
	end := bytes.LastIndexByte(p, '\n') + 1
	var err error
	if end > 0 {
		h.line = append(h.line, p[:end]...)
		err = h.flush()
	}
	h.line = append(h.line, p[end:]...)
	return len(p), err
}

// flush writes what is kept.
func (h *nameHider) flush() error {
	if len(h.line) == 0 {
		return nil
	}
	_, err := h.ResponseWriter.Write(taskMention.ReplaceAllFunc(h.line, func(mention []byte) []byte {
		name := taskMention.FindSubmatch(mention)[1]
		if !h.hides(string(name)) {
			return mention
		}
		return slices.Concat(bytes.TrimSuffix(mention, name), []byte(hiddenName))
	}))
	h.line = nil
	return err
}
