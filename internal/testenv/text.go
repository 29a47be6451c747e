package testenv

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// SavedForms returns a text as editors and shells save it, by the name of each form.
func SavedForms(text string) map[string]string {
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows) // any text encodes
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
	return map[string]string{
		"plain": text, "CRLF": windows, "CR": strings.ReplaceAll(text, "\n", "\r"), "BOM": "\ufeff" + text, "UTF-16LE": little, "UTF-16BE": big,
	}
}

// SaveAs writes a text into a new file in one of its SavedForms, and returns the path.
func SaveAs(t testing.TB, form, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "saved")
	Must(t, os.WriteFile(path, []byte(SavedForms(text)[form]), 0o600))
	return path
}
