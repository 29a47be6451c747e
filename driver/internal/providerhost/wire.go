package providerhost

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// rawCodec passes messages through as bytes, so that the relay needs no
// generated types, and drops no field that is newer than it is.
type rawCodec struct{}

func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(message any) ([]byte, error) { return message.([]byte), nil }

func (rawCodec) Unmarshal(data []byte, message any) error {
	*message.(*[]byte) = data
	return nil
}

// The numbers of the few fields that the host reads, equal in both protocols.
const (
	fieldMapKey   = 1 // of any map's entry
	fieldMapValue = 2

	fieldCheckConfig      = 1 // of ValidateProviderConfig's request, and of its answer in protocol 5
	fieldCheckDiagnostics = 2
	fieldConfigureConfig  = 2
	fieldMsgpack          = 1 // of a DynamicValue
	fieldSeverity         = 1 // of a Diagnostic
	severityWarning       = 2

	fieldSchemaBlock        = 2 // of a Schema
	fieldBlockAttribute     = 2
	fieldSchemaCapabilities = 6
	fieldSchemaIsOptional   = 2 // of the capabilities
)

// field is one field of a protobuf message.
type field struct {
	number  protowire.Number
	raw     []byte // with its tag
	bytes   []byte // the value of a string or a message
	integer uint64 // the value of a number, a boolean or an enum
}

type fields []field

func parseFields(message []byte) (fields, error) {
	var result fields
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			return nil, fmt.Errorf("malformed message: %w", protowire.ParseError(length))
		}
		_, _, tag := protowire.ConsumeTag(message)
		f := field{number: number, raw: message[:length]}
		switch kind {
		case protowire.BytesType:
			f.bytes, _ = protowire.ConsumeBytes(message[tag:])
		case protowire.VarintType:
			f.integer, _ = protowire.ConsumeVarint(message[tag:])
		}
		result, message = append(result, f), message[length:]
	}
	return result, nil
}

// fieldOf returns a message's field, which is zero if absent or malformed.
func fieldOf(message []byte, number protowire.Number) (found field) {
	all, _ := parseFields(message)
	for _, f := range all {
		if f.number == number {
			found = f
		}
	}
	return found
}

func (all fields) encode() []byte {
	size := 0
	for _, f := range all {
		size += len(f.raw)
	}
	message := make([]byte, 0, size)
	for _, f := range all {
		message = append(message, f.raw...)
	}
	return message
}

// The methods that get more than a relay, by their names in protocol 6.
const (
	methodSchema     = "GetProviderSchema"
	methodIdentities = "GetResourceIdentitySchemas"
	methodCheck      = "ValidateProviderConfig"
	methodConfigure  = "ConfigureProvider"
	methodFunction   = "CallFunction"
	methodStop       = "StopProvider"
	methodRead       = "ReadResource"
	methodPlan       = "PlanResourceChange"
	methodApply      = "ApplyResourceChange"
)

// protocol6Names has the methods that protocol 6 renamed.
var protocol6Names = map[string]string{
	"GetSchema":                  methodSchema,
	"PrepareProviderConfig":      methodCheck,
	"Configure":                  methodConfigure,
	"Stop":                       methodStop,
	"ValidateResourceTypeConfig": "ValidateResourceConfig",
	"ValidateDataSourceConfig":   "ValidateDataResourceConfig",
}

// method is a gRPC method of a provider.
type method struct {
	path   string // as on the wire
	name   string // in protocol 6
	effect Effect
	unary  bool // known to have one request and one answer
}

func parseMethod(path string) method {
	m := method{path: path, name: path[strings.LastIndex(path, "/")+1:], unary: true}
	if renamed, ok := protocol6Names[m.name]; ok {
		m.name = renamed
	}
	switch m.name {
	case methodSchema, methodIdentities, methodCheck, methodFunction, methodStop, "GetMetadata", "GetFunctions",
		"ValidateResourceConfig", "ValidateDataResourceConfig", "ValidateEphemeralResourceConfig",
		"ValidateListResourceConfig", "ValidateActionConfig", "UpgradeResourceState", "UpgradeResourceIdentity",
		"MoveResourceState", methodPlan, "PlanAction", "GenerateResourceConfig":
		m.effect = NoEffect
	case "RenewEphemeralResource", "CloseEphemeralResource":
		// These must come before the resource's lease ends, and the change that they
		// would wait behind may be the one that uses it.
		m.effect = NoEffect
	case methodConfigure, methodRead, "ReadDataSource", "ImportResourceState", "OpenEphemeralResource":
		m.effect = Reads
	case "ListResource":
		m.effect, m.unary = Reads, false
	case methodApply:
		m.effect = Changes
	default: // InvokeAction, and whatever is newer than this list
		m.effect, m.unary = Changes, false
	}
	return m
}

func schemaPath(protocol int) string {
	if protocol == 5 {
		return "/tfplugin5.Provider/GetSchema"
	}
	return "/tfplugin6.Provider/" + methodSchema
}

func stopPath(protocol int) string {
	if protocol == 5 {
		return "/tfplugin5.Provider/Stop"
	}
	return "/tfplugin6.Provider/" + methodStop
}
