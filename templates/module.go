package templates

import (
	"maps"
	"slices"

	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
)

// Module is what a task's module declares, as far as that decides what it is given.
type Module struct {
	Variables map[string]cty.Type
	Outputs   map[string]bool // whether each is marked as sensitive
	// Complete means that all its files were read, so it declares no more than this.
	Complete bool
}

// Has reports whether the module declares a variable.
func (m Module) Has(variable string) bool {
	_, declared := m.Variables[variable]
	return declared
}

// TakesWeights reports whether the type of the module's services names their weights.
func (m Module) TakesWeights() bool {
	services := m.Variables["services"]
	return services.IsMapType() && services.ElementType().IsObjectType() && services.ElementType().HasAttribute("weights")
}

// Undeclared names those of a task's optional variables that the module does not take.
func (m Module) Undeclared(task config.Task) []string {
	return slices.DeleteFunc(slices.Clone(task.OptionalVariables), func(name string) bool { return m.Has(name) || !m.Complete })
}

// Passed names all of a task's other variables, in order.
func (m Module) Passed(task config.Task) []string {
	undeclared := m.Undeclared(task)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(task.Variables)), func(name string) bool { return slices.Contains(undeclared, name) })
}

// Retyped names the string variables whose text reads as a number that is spelt otherwise, as "1.10" does.
func (m Module) Retyped(task config.Task) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(task.VariableTexts)) {
		value, err := task.Variable(name, cty.DynamicPseudoType)
		if err == nil && m.Variables[name].Equals(cty.String) && value.Type().IsPrimitiveType() {
			names = append(names, name)
		}
	}
	return names
}
