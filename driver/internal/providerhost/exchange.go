package providerhost

import (
	"context"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
)

// Action is what a call does to one object.
type Action string

// The actions.
const (
	Read   Action = "read"
	Create Action = "create"
	Update Action = "update"
	Delete Action = "delete"
)

// Exchange is a call that reads or changes one object. Terraform does not say at which address.
type Exchange struct {
	Action Action
	Type   string
	Prior  []byte // in MessagePack; nil for null
	// Planned is what a create is to make, in MessagePack.
	Planned []byte
	// Schema returns the schema of the type.
	Schema func() Schema
}

// Answer is a provider's answer to an Exchange.
type Answer struct {
	Message []byte // as on the wire
	State   []byte // the object in MessagePack; nil for null
	Private []byte // of a change
	Errors  []recovery.Diagnostic
	// Stopped means that the provider had been told to stop. It may then have
	// made an object of which it says nothing.
	Stopped bool
}

// Ask puts a call to the provider.
type Ask func() (Answer, error)

// Pass wraps an Exchange, once the Limit has let it through. It returns
// what Terraform is to see, and may ask the provider any number of times.
type Pass func(context.Context, Ask) (Answer, error)

// Watcher has a part in what Terraform asks about objects.
type Watcher interface {
	// AwaitTurn may hold back a provider's plan for a create.
	AwaitTurn(ctx context.Context, resourceType string)
	// Arrive is told of each Exchange at once.
	Arrive(Exchange) Pass
}

func parseExchange(m method, request []byte) Exchange {
	e := Exchange{Action: Read, Type: string(fieldOf(request, fieldTypeName).bytes), Prior: valueOf(request, fieldPrior)}
	switch {
	case m.name == methodRead:
	case e.Prior == nil:
		e.Action, e.Planned = Create, valueOf(request, fieldApplyPlanned)
	case valueOf(request, fieldApplyPlanned) == nil:
		e.Action = Delete
	default:
		e.Action = Update
	}
	return e
}

// valueOf returns a DynamicValue's MessagePack, or nil if it is null.
func valueOf(message []byte, number protowire.Number) []byte {
	const null = "\xc0"
	if value := fieldOf(fieldOf(message, number).bytes, fieldMsgpack).bytes; len(value) > 0 && string(value) != null {
		return value
	}
	return nil
}

func (a Action) diagnosticsField() protowire.Number {
	if a == Read {
		return fieldReadDiagnostics
	}
	return fieldApplyDiagnostics
}

// ParseAnswer reads the message that answered an action.
func ParseAnswer(action Action, message []byte) Answer {
	answer := Answer{Message: message, State: valueOf(message, fieldNewState), Errors: errorsIn(message, action.diagnosticsField())}
	if action != Read {
		answer.Private = fieldOf(message, fieldApplyPrivate).bytes
	}
	return answer
}

func errorsIn(message []byte, diagnostics protowire.Number) (found []recovery.Diagnostic) {
	for _, f := range fieldsOf(message, diagnostics) {
		if fieldOf(f.bytes, fieldSeverity).integer == severityError {
			found = append(found, recovery.Diagnostic{Summary: string(fieldOf(f.bytes, fieldSummary).bytes), Detail: string(fieldOf(f.bytes, fieldDetail).bytes)})
		}
	}
	return found
}

// Refuse answers with an error, which Terraform reports with the object's
// address. It leaves the object in the state as it was.
func (e Exchange) Refuse(summary string) Answer {
	return ParseAnswer(e.Action, appendField(nil, e.Action.diagnosticsField(), errorDiagnostic(summary, "")))
}

func errorDiagnostic(summary, detail string) []byte {
	return appendField(appendField(appendInteger(nil, fieldSeverity, severityError), fieldSummary, []byte(summary)), fieldDetail, []byte(detail))
}
