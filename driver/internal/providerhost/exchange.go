package providerhost

import (
	"context"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// The fields of ReadResource and ApplyResourceChange, equal in both protocols.
const (
	fieldTypeName = 1 // of either request
	fieldPrior    = 2 // of either request
	fieldNewState = 1 // of either answer

	fieldReadPrivate     = 3 // of the request, and of the answer
	fieldReadIdentity    = 6
	fieldReadDiagnostics = 2
	fieldNewIdentity     = 5

	fieldApplyPlanned     = 3
	fieldApplyConfig      = 4
	fieldApplyDiagnostics = 3

	fieldSummary  = 2 // of a Diagnostic
	fieldDetail   = 3
	severityError = 1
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
	// Provider has its address and version and, if it has several configurations,
	// a digest of this one.
	Provider string
	// These are in MessagePack, and nil for null.
	Prior, Config []byte

	request []byte
}

// Answer is a provider's to an Exchange.
type Answer struct {
	Message []byte // as on the wire
	State   []byte // the object in MessagePack; nil for null
	Failed  bool
	// Stopped means that the provider had been told to stop. It may then have
	// made an object of which it says nothing.
	Stopped bool
}

// Pass stands around each Exchange, once the Limit has let it through. It
// returns what Terraform is to see, and may ask the provider any number of times.
type Pass func(ctx context.Context, e Exchange, ask func() (Answer, error)) (Answer, error)

func parseExchange(m method, provider string, request []byte) Exchange {
	e := Exchange{
		Action: Read, Type: string(fieldOf(request, fieldTypeName).bytes), Provider: provider,
		Prior: valueOf(request, fieldPrior), request: request,
	}
	if m.name == methodRead {
		return e
	}
	e.Config = valueOf(request, fieldApplyConfig)
	switch {
	case e.Prior == nil:
		e.Action = Create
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
	all, _ := parseFields(message)
	failed := slices.ContainsFunc(all, func(f field) bool {
		return f.number == action.diagnosticsField() && fieldOf(f.bytes, fieldSeverity).integer == severityError
	})
	return Answer{Message: message, State: valueOf(message, fieldNewState), Failed: failed}
}

// Unchanged answers a read as a provider would that found the object as it was.
func (e Exchange) Unchanged() Answer {
	var message []byte
	for _, copied := range [][2]protowire.Number{{fieldPrior, fieldNewState}, {fieldReadPrivate, fieldReadPrivate}, {fieldReadIdentity, fieldNewIdentity}} {
		if value := fieldOf(e.request, copied[0]).bytes; value != nil {
			message = appendField(message, copied[1], value)
		}
	}
	return ParseAnswer(Read, message)
}

// Refuse answers with an error, which Terraform reports with the object's
// address. It leaves the object in the state as it was.
func (e Exchange) Refuse(summary string) Answer {
	return ParseAnswer(e.Action, appendField(nil, e.Action.diagnosticsField(), errorDiagnostic(summary, "")))
}

func errorDiagnostic(summary, detail string) []byte {
	return appendField(appendField(appendInteger(nil, fieldSeverity, severityError), fieldSummary, []byte(summary)), fieldDetail, []byte(detail))
}

func appendInteger(message []byte, number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(message, number, protowire.VarintType), value)
}

func appendField(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}
