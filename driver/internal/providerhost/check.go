package providerhost

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// Terraform has a provider check its own configuration three times in an apply,
// and a large provider spends seconds on each, mostly in checking itself. So a
// check that passed is kept, for the same package, environment, request and
// files. Only the verdict is kept: a protocol 5 answer also repeats the
// configuration with its secrets, which no supported engine reads.

// slowCheck is the least time that makes a check worth keeping. A quicker one
// is always passed on, which can't be wrong.
const slowCheck = 150 * time.Millisecond

// checkKey covers all that a check is likely to read: the request, the
// environment, and the files that either of them names.
func checkKey(p *providerProcess, request []byte) (key string, ok bool) {
	names, err := msgpackStrings(fieldOf(fieldOf(request, fieldCheckConfig).bytes, fieldMsgpack).bytes)
	if err != nil {
		return "", false
	}
	folder := p.program.folder
	for _, entry := range folder.environment(incidentalVariables...) {
		_, value, _ := strings.Cut(entry, "=")
		names = append(names, value)
	}
	parts := []string{methodCheck, string(request)}
	for _, name := range names {
		parts = append(parts, describePath(folder, name))
	}
	return p.answerKey(parts...), true
}

// describePath says what a string names, if it is taken for a path.
func describePath(folder Folder, name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		name = filepath.Join(folder.home(), rest)
	}
	info, err := os.Stat(folder.resolve(name))
	switch {
	case err != nil:
		return "nothing"
	case !info.Mode().IsRegular():
		return info.Mode().Type().String()
	}
	stamp, _ := stampFile(folder.resolve(name))
	return stamp
}

// msgpackStrings lists the strings in a value, at any depth.
func msgpackStrings(value []byte) ([]string, error) {
	decoder := msgpack.NewDecoder(bytes.NewReader(value))
	var found []string
	for remaining := 1; remaining > 0; remaining-- {
		code, err := decoder.PeekCode()
		if err != nil {
			return nil, err
		}
		var length int
		switch {
		case msgpcode.IsString(code):
			var text string
			text, err = decoder.DecodeString()
			found = append(found, text)
		case msgpcode.IsFixedMap(code) || code == msgpcode.Map16 || code == msgpcode.Map32:
			length, err = decoder.DecodeMapLen()
			length *= 2
		case msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32:
			length, err = decoder.DecodeArrayLen()
		default:
			err = decoder.Skip()
		}
		if err != nil {
			return nil, err
		}
		remaining += length
	}
	return found, nil
}

// loadCheck returns an answer with the kept verdict.
func (c *cache) loadCheck(key string, protocol int, request []byte) ([]byte, bool) {
	warnings, ok := c.get(key)
	if ok && protocol == 5 {
		return slices.Concat(fieldOf(request, fieldCheckConfig).raw, warnings), true
	}
	return warnings, ok
}

// storeCheck keeps the verdict of a check that passed. A warning may quote a
// secret, so it stays in memory.
func (c *cache) storeCheck(key string, answer []byte) {
	all, err := parseFields(answer)
	diagnostics := slices.DeleteFunc(all, func(f field) bool { return f.number != fieldCheckDiagnostics })
	isError := func(f field) bool { return fieldOf(f.bytes, fieldSeverity).integer != severityWarning }
	switch {
	case err != nil || slices.ContainsFunc(diagnostics, isError):
	case len(diagnostics) > 0:
		c.remember(key, diagnostics.encode())
	default:
		c.put(key, nil)
	}
}
