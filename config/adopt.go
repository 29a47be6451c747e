package config

import (
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

func (t *Task) decodeAdopt(task *block) {
	task.eachLabelled("adopt", nil, func(resourceType string, b *block) {
		var id string
		b.text("id", &id)
		template, diagnostics := hclsyntax.ParseTemplate([]byte(id), "id", hcl.InitialPos)
		switch _, repeated := t.Adopt[resourceType]; {
		case !hclsyntax.ValidIdentifier(resourceType):
			b.errorf(b.at, `adopt takes a resource's type, as in adopt "aws_iam_user", and not %q`, resourceType)
		case repeated:
			b.errorf(b.at, "there is already an adopt %q", resourceType)
		case diagnostics.HasErrors():
			b.errorf(b.where("id"), "id is not a valid template: %s", diagnostics[0].Detail)
		case hclsyntax.VisitAll(template, refuseCall).HasErrors():
			b.errorf(b.where("id"), "an adopt rule's id can't call a function")
		case len(template.Variables()) == 0:
			b.errorf(b.where("id"), `adopt needs an id that is made from the resource's attributes, as in "${name}"`)
		}
		if t.Adopt == nil {
			t.Adopt = map[string]string{}
		}
		t.Adopt[resourceType] = id
	})
}

func refuseCall(n hclsyntax.Node) hcl.Diagnostics {
	if _, isCall := n.(*hclsyntax.FunctionCallExpr); isCall {
		return hcl.Diagnostics{{Severity: hcl.DiagError}}
	}
	return nil
}
