package providerhost

import "strings"

// This file has all that the host knows of Terraform's plugin protocol: some methods, and the numbers
// of the fields that it reads or writes. Those are equal in protocols 5 and 6, unless a comment says otherwise.

// The fields of requests and answers.
const (
	fieldTypeName = 1 // of a request about a resource or a data source
	fieldPrior    = 2 // of a request to read, plan or apply
	fieldConfig   = 2 // of a request to validate a block, read a data source or open an ephemeral resource
	fieldNewState = 1 // of an answer that has an object

	fieldCheckConfig      = 1 // of ValidateProviderConfig's request, and of its answer in protocol 5
	fieldCheckDiagnostics = 2
	fieldConfigureConfig  = 2

	fieldReadDiagnostics = 2

	fieldPlanProposed    = 3
	fieldPlanConfig      = 4
	fieldPlanReplace     = 2 // of the answer
	fieldPlanDiagnostics = 4

	fieldApplyPlanned     = 3
	fieldApplyPrivate     = 2 // of the answer
	fieldApplyDiagnostics = 3

	fieldUpgradeRaw     = 3
	fieldRawJSON        = 1
	fieldOpenedResult   = 3
	fieldEventCompleted = 2 // of InvokeAction
)

// The fields of the messages inside them.
const (
	fieldMapKey   = 1 // of any map's entry
	fieldMapValue = 2

	fieldMsgpack = 1 // of a DynamicValue
	fieldJSON    = 2

	fieldSeverity = 1 // of a Diagnostic
	fieldSummary  = 2
	fieldDetail   = 3

	severityError, severityWarning = 1, 2
)

// The fields of a provider's schemas.
const (
	fieldSettings           = 1 // of the answer: the provider block's own
	fieldResources          = 2
	fieldDataSources        = 3
	fieldSchemaCapabilities = 6
	fieldEphemerals         = 8

	fieldSchemaIsOptional = 2 // of the capabilities

	fieldSchemaVersion = 1 // of a Schema
	fieldSchemaBlock   = 2

	fieldBlockAttribute = 2
	fieldBlockNested    = 3

	fieldName       = 1 // of an attribute or a nested block
	fieldType       = 2 // of an attribute
	fieldRequired   = 4
	fieldOptional   = 5
	fieldComputed   = 6
	fieldSensitive  = 7
	fieldObject     = 10 // in protocol 6
	fieldWriteOnly5 = 10
	fieldWriteOnly6 = 11

	fieldNestedBlock     = 2
	fieldNesting         = 3 // of a nested block, and of an attribute's object
	fieldMinItems        = 4
	fieldObjectAttribute = 1

	nestingList, nestingSet, nestingMap = 2, 3, 4
)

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
