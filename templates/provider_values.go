package templates

import (
	"bytes"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclwrite"
)

// RefreshProviders takes a root module that was rendered earlier, and returns the one file
// that changes if its providers get the arguments of in. All else stays as it was.
// fits is false if the module has other provider blocks than in would have.
func RefreshProviders(in Input, read func(name string) ([]byte, error)) (name string, content []byte, fits bool) {
	fresh := map[string]*hclwrite.Body{}
	for _, name := range []string{mainFile, variablesFile, providerValuesFile} {
		fresh[name] = hclwrite.NewEmptyFile().Body()
	}
	writeProviders(fresh, in)

	main, _ := read(mainFile) // a missing one has no block
	for _, block := range fresh[mainFile].Blocks() {
		if !bytes.Contains(main, hclwrite.Format(block.BuildTokens(nil).Bytes())) {
			return "", nil, false
		}
	}
	old, err := read(providerValuesFile)
	values, problems := hclwrite.ParseConfig(old, providerValuesFile, hcl.InitialPos)
	if err != nil || problems.HasErrors() {
		return "", nil, false
	}
	for variable, attribute := range fresh[providerValuesFile].Attributes() {
		values.Body().SetAttributeRaw(variable, attribute.Expr().BuildTokens(nil))
	}
	return providerValuesFile, values.Bytes(), true
}
