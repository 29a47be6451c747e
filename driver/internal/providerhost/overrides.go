package providerhost

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl"
	"github.com/hashicorp/hcl/hcl/ast"
)

// devOverrides lists the providers that the CLI configuration replaces with a
// local build. A reattached provider would win over those.
func devOverrides(folder Folder) ([]string, error) {
	var sources []string
	for _, path := range cliConfigFiles(folder) {
		text, _ := os.ReadFile(path) // what can't be read overrides nothing
		if !bytes.Contains(text, []byte("dev_overrides")) {
			continue
		}
		file, err := hcl.ParseBytes(text)
		if err != nil {
			return nil, fmt.Errorf("%s may have dev_overrides, and can't be parsed", path) // the parser might quote a token
		}
		sources = append(sources, keysUnder(file.Node, "dev_overrides")...)
	}
	return sources, nil
}

// cliConfigFiles lists every file that either engine might read.
func cliConfigFiles(folder Folder) []string {
	if path := cmp.Or(folder.getenv("TF_CLI_CONFIG_FILE"), folder.getenv("TERRAFORM_CONFIG")); path != "" {
		return []string{folder.resolve(path)}
	}
	home := folder.home()
	xdg := filepath.Join(cmp.Or(folder.getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "opentofu")
	files := []string{filepath.Join(home, ".terraformrc"), filepath.Join(home, ".tofurc"), filepath.Join(xdg, "tofurc")}
	for _, dir := range []string{filepath.Join(home, ".terraform.d"), xdg} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if strings.HasSuffix(strings.TrimSuffix(entry.Name(), ".json"), ".tfrc") {
				files = append(files, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return files
}

// keysUnder lists the keys inside every block of a name. The JSON parser joins
// the keys of nested objects into one item, so the name may be any of them.
func keysUnder(root ast.Node, name string) (keys []string) {
	ast.Walk(root, func(node ast.Node) (ast.Node, bool) {
		item, ok := node.(*ast.ObjectItem)
		if !ok {
			return node, true
		}
		for _, key := range item.Keys {
			if key.Token.Value() == name {
				keys = append(keys, allKeys(item.Val)...)
			}
		}
		return node, true
	})
	return keys
}

func allKeys(root ast.Node) (keys []string) {
	ast.Walk(root, func(node ast.Node) (ast.Node, bool) {
		if key, ok := node.(*ast.ObjectKey); ok {
			keys = append(keys, fmt.Sprint(key.Token.Value()))
		}
		return node, true
	})
	return keys
}
