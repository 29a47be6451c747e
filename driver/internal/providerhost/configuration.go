package providerhost

import (
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
)

// unbounded is the count of a provider block with for_each.
const unbounded = math.MaxInt32

// configuration is what the host must know of a root module and all below it.
type configuration struct {
	words words
	// extraBlocks counts, by the provider's type, the configurations besides
	// the root module's default one.
	extraBlocks map[string]int64
	provisioner string // the place of one that would inherit ReattachVariable
	localExec   bool   // it has such a provisioner
}

// configurations is the most that a provider can have in one phase of a command.
func (c configuration) configurations(address string) int {
	return int(min(1+c.extraBlocks[path.Base(address)], unbounded))
}

// provisionerObstacle says why an apply can't be hosted. A Terraform that a
// provisioner ran would install no providers, and use this run's instead, with
// their versions, folder and environment.
func (c configuration) provisionerObstacle(folder Folder) error {
	switch {
	case c.provisioner != "":
		return fmt.Errorf("the provisioner at %s would inherit %s, and may run Terraform", c.provisioner, ReattachVariable)
	case c.localExec:
		return folder.localExecObstacle()
	}
	return nil
}

func readConfiguration(folder Folder) (configuration, error) {
	c := configuration{words: words{}, extraBlocks: map[string]int64{}}
	installed, err := tfmodule.ReadManifest(folder.dataPath("modules", tfmodule.ManifestName))
	if err != nil {
		return c, err
	}
	dirs := []string{folder.Dir}
	for _, call := range installed {
		if call.Key != "" {
			dirs = append(dirs, folder.resolve(call.Dir))
		}
	}
	for i, dir := range dirs {
		m, err := readModule(folder.moduleFiles(dir), c.words)
		if err != nil {
			return c, fmt.Errorf("reading the configuration: %w", err)
		}
		isRoot := i == 0
		for _, block := range m.providers {
			switch {
			case block.repeated:
				c.extraBlocks[m.typeOf(block.name)] += unbounded
			case block.aliased || !isRoot:
				c.extraBlocks[m.typeOf(block.name)]++
			}
		}
		c.localExec = c.localExec || m.localExec
		if m.provisioner != "" {
			c.provisioner = m.provisioner
		}
	}
	return c, nil
}

type module struct {
	sources     map[string]string // by local name
	providers   []providerBlock
	provisioner string
	localExec   bool
}

type providerBlock struct {
	name              string
	aliased, repeated bool
}

func (m *module) typeOf(localName string) string {
	if source, ok := m.sources[localName]; ok {
		return strings.ToLower(path.Base(source))
	}
	return localName
}

// moduleFiles lists the files that the engine reads, with the queries of `terraform query`.
func (f Folder) moduleFiles(dir string) []string {
	queries, _ := fs.Glob(os.DirFS(dir), "[^.]*.tfquery.*")
	for i, name := range queries {
		queries[i] = filepath.Join(dir, name)
	}
	return append(f.Engine.ModuleFiles(dir), queries...)
}

// readModule reads a module's files, and adds their words to all.
func readModule(paths []string, all words) (*module, error) {
	m := &module{sources: map[string]string{}}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		own := words{}
		own.add(text)
		maps.Copy(all, own)
		// Parsing is slow, and most files have nothing more to tell.
		if own["provider"] || own["required_providers"] || own["provisioner"] {
			if err := m.parse(path, text); err != nil {
				return nil, err
			}
		}
	}
	return m, nil
}

func (m *module) parse(filename string, text []byte) error {
	body, err := tfmodule.Parse(filename, text)
	if err != nil {
		return err
	}
	maps.Copy(m.sources, tfmodule.ProviderSources(body))
	for _, block := range tfmodule.Blocks(body, "provider", "name") {
		m.providers = append(m.providers, providerBlock{
			name:     block.Labels[0],
			aliased:  tfmodule.Attribute(block, "alias") != nil,
			repeated: tfmodule.Attribute(block, "for_each") != nil,
		})
	}
	for _, owner := range append(tfmodule.Blocks(body, "resource", "type", "name"), tfmodule.Blocks(body, "removed")...) {
		for _, provisioner := range tfmodule.Blocks(owner.Body, "provisioner", "type") {
			switch provisioner.Labels[0] {
			case "file", "remote-exec":
			case "local-exec":
				m.localExec = true
			default:
				m.provisioner = fmt.Sprintf("%s:%d", filename, provisioner.DefRange.Start.Line)
			}
		}
	}
	return nil
}

// words is a set of the identifiers in some text, wherever they are.
//
// It is how the types in use are found. A type can't be used without being
// named, so the words of the configuration hold them all: in any kind of block,
// in either syntax, and in whatever a later engine adds. A word too many only
// keeps a schema that could have been cut.
type words map[string]bool

// add adds the words of HCL or JSON, in which a letter may be written as an escape.
func (w words) add(text []byte) {
	var word []byte
	for i := 0; i < len(text); i++ {
		letter := text[i]
		if letter == '\\' {
			var length int
			letter, length = unescape(text[i+1:])
			i += length
		}
		if isWordByte(letter) {
			word = append(word, letter)
		} else if len(word) > 0 {
			w[string(word)], word = true, word[:0]
		}
	}
	if len(word) > 0 {
		w[string(word)] = true
	}
}

// unescape reads what follows a backslash. It returns the ASCII character that
// a numeric escape stands for, or else a space, and how many bytes it read.
func unescape(text []byte) (letter byte, length int) {
	switch {
	case len(text) >= 5 && text[0] == 'u':
		length = 5
	case len(text) >= 9 && text[0] == 'U':
		length = 9
	default:
		return ' ', 1
	}
	code, err := strconv.ParseUint(string(text[1:length]), 16, 7)
	if err != nil {
		return ' ', 1
	}
	return byte(code), length
}

func isWordByte(b byte) bool {
	return b == '_' || b == '-' || '0' <= b && b <= '9' || 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z'
}

// mayName reports whether the text may have named a type.
func (w words) mayName(name string) bool {
	for _, b := range []byte(name) {
		if !isWordByte(b) {
			return true // it would not have been found as one word
		}
	}
	return w[name]
}
