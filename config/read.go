package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileSize = 16 << 20

// Source is a file, or a folder of files, to read.
type Source struct {
	Path string
	Dir  bool // it was given as a folder; either flag takes either
}

// files lists the source's files in the order in which they are merged.
func (s Source) files() ([]string, error) {
	info, err := os.Stat(s.Path)
	switch {
	case err != nil:
		return nil, withoutPath(err)
	case info.IsDir():
	case !isConfigFile(s.Path):
		return nil, errors.New("the name of a configuration file ends in .hcl or .json")
	default:
		return []string{s.Path}, nil
	}
	entries, err := os.ReadDir(s.Path)
	if err != nil {
		return nil, withoutPath(err)
	}
	var paths []string
	for _, entry := range entries {
		path := filepath.Join(s.Path, entry.Name())
		// Editors and Terraform leave hidden files that end in .hcl.
		if !isConfigFile(path) || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

func isConfigFile(path string) bool {
	return isJSON(path) || strings.EqualFold(filepath.Ext(path), ".hcl")
}

func isJSON(path string) bool { return strings.EqualFold(filepath.Ext(path), ".json") }

// ReadText returns a file as UTF-8 with Unix line ends, however it was saved.
func ReadText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, withoutPath(err)
	}
	if len(raw) > maxFileSize {
		return nil, fmt.Errorf("the file is larger than the limit of %d MiB", maxFileSize>>20)
	}
	return normalize(raw)
}

func normalize(raw []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, err
	}
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	number := 0
	for line := range bytes.Lines(text) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d is not UTF-8 text; save the file as UTF-8", number)
		}
	}
	return text, nil
}

// withoutPath drops the file's name from an error, where the report gives it.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// parseFile returns the file's top-level object, or nil after reporting why not.
func (r *report) parseFile(path string) *node {
	src, err := ReadText(path)
	if err != nil {
		r.errorf(hcl.Range{Filename: path}, "%v", err)
		return nil
	}
	r.sources[path] = src
	if isJSON(path) {
		return r.parseJSON(path, src)
	}
	return r.parseHCL(path, src)
}
