package engine

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// IsModuleFile reports whether either engine would take a file for part of a module.
func IsModuleFile(path string) bool {
	name := strings.TrimSuffix(filepath.Base(path), ".json")
	return (strings.HasSuffix(name, ".tf") || strings.HasSuffix(name, ".tofu")) && !strings.HasPrefix(name, ".")
}

// AllModuleFiles lists the files in a module's folder that either engine reads, in
// the order of their names. What is wrong with the folder is the engine's to say.
func AllModuleFiles(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if IsModuleFile(entry.Name()) && !entry.IsDir() {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// ModuleFiles lists the files in a module's folder that this engine reads, in its order:
// the overrides come last. OpenTofu, from 1.8, reads NAME.tofu in the place of NAME.tf.
func (b Binary) ModuleFiles(dir string) []string {
	all, readsTofu := AllModuleFiles(dir), b.IsOpenTofu() && b.AtLeast("1.8.0")
	var primary, overrides []string
	for _, path := range all {
		native, _ := strings.CutSuffix(path, ".json")
		kind := filepath.Ext(native)
		stem, syntax := strings.TrimSuffix(native, kind), path[len(native):]
		switch {
		case kind == ".tofu" && !readsTofu:
		case kind == ".tf" && readsTofu && slices.Contains(all, stem+".tofu"+syntax):
		case filepath.Base(stem) == "override" || strings.HasSuffix(stem, "_override"):
			overrides = append(overrides, path)
		default:
			primary = append(primary, path)
		}
	}
	return append(primary, overrides...)
}
