package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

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
