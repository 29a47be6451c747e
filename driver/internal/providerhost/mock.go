package providerhost

import (
	"context"
	"regexp"
	"slices"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/msgpack"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lockstep-sync/lockstep/driver/internal/madeup"
)

// This file serves a Run that has Mock set. The provider is never configured, and is asked only what
// `terraform validate` asks. Every other answer is made up from its schema, or is a refusal.

// plansOffline matches the providers whose plans are known to ask nobody. Only the provider
// can say which changes replace an object, and some others call out to do so.
var plansOffline = regexp.MustCompile(`^registry\.(terraform\.io|opentofu\.org)/hashicorp/(local|null|random)$`)

func (r *relay) serveMock(conn *connection, m method, stream grpc.ServerStream) error {
	var request []byte
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	answer, err := r.mockAnswer(stream.Context(), conn, m, request)
	if err != nil {
		return err
	}
	return stream.SendMsg(answer)
}

func (r *relay) mockAnswer(ctx context.Context, conn *connection, m method, request []byte) ([]byte, error) {
	ask := func(request []byte) ([]byte, error) { return r.answer(ctx, conn, m, request) }
	typeName := string(fieldOf(request, fieldTypeName).bytes)
	blockIn := func(kind protowire.Number) block { return findBlock(r.schemas.Load().answer(), kind, typeName) }

	switch m.name {
	case methodSchema:
		answer, err := ask(request)
		return withOptionalSettings(answer), err
	case "GetMetadata", "GetFunctions", methodFunction:
		return ask(request)
	case methodIdentities, methodCheck, methodConfigure, methodStop,
		"ValidateEphemeralResourceConfig", "RenewEphemeralResource", "CloseEphemeralResource", "ValidateActionConfig", "PlanAction":
		return nil, nil
	case "ValidateResourceConfig":
		return blockIn(fieldResources).validate(request, ask)
	case "ValidateDataResourceConfig":
		return blockIn(fieldDataSources).validate(request, ask)
	case "ReadDataSource":
		return blockIn(fieldDataSources).read(request, fieldNewState)
	case "OpenEphemeralResource":
		return blockIn(fieldEphemerals).read(request, fieldOpenedResult)
	case "UpgradeResourceState":
		stored := fieldOf(fieldOf(request, fieldUpgradeRaw).bytes, fieldRawJSON).bytes
		return appendField(nil, fieldNewState, appendField(nil, fieldJSON, stored)), nil
	case methodRead:
		return appendField(nil, fieldNewState, fieldOf(request, fieldPrior).bytes), nil
	case methodPlan:
		if plansOffline.MatchString(r.address) {
			return blockIn(fieldResources).plan(request, ask)
		}
		return blockIn(fieldResources).plan(request, nil)
	case methodApply:
		return blockIn(fieldResources).apply(request)
	case "InvokeAction":
		return appendField(nil, fieldEventCompleted, nil), nil
	}
	return nil, status.Errorf(codes.Unimplemented, "a mock provider has no answer to %s", m.name)
}

// validate has the provider check what the module has written, less the values that were made up.
func (b block) validate(request []byte, ask func([]byte) ([]byte, error)) ([]byte, error) {
	config, err := b.decode(request, fieldConfig)
	if err != nil {
		return nil, err
	}
	hidden, err := b.encode(fieldConfig, madeup.Hide(config))
	if err != nil {
		return nil, err
	}
	return ask(slices.Concat(request, hidden)) // of two values for a field, the later counts
}

// read answers with the arguments, and a value for each attribute that the provider would compute.
func (b block) read(request []byte, result protowire.Number) ([]byte, error) {
	config, err := b.decode(request, fieldConfig)
	if err != nil {
		return nil, err
	}
	return b.encode(result, b.madeUp(b.planned(config, cty.NullVal(b.kind)), request))
}

// plan asks the provider only which changes replace the object, and not even that if ask is nil.
func (b block) plan(request []byte, ask func([]byte) ([]byte, error)) ([]byte, error) {
	prior, err := b.decode(request, fieldPrior)
	if err != nil {
		return nil, err
	}
	config, err := b.decode(request, fieldPlanConfig)
	if err != nil {
		return nil, err
	}
	answer, err := b.encode(fieldNewState, b.planned(config, prior))
	if err != nil || ask == nil || prior.IsNull() || config.IsNull() {
		return answer, err
	}

	// The provider would refuse what was made up, so it is shown the arguments alone.
	before := prior.AsValueMap()
	for _, name := range b.computed {
		if name != "id" && config.GetAttr(name).IsNull() {
			before[name] = config.GetAttr(name)
		}
	}
	plain, err := b.encode(fieldPrior, cty.ObjectVal(before))
	if err != nil {
		return nil, err
	}
	own, err := ask(slices.Concat(request, plain, appendField(nil, fieldPlanProposed, fieldOf(request, fieldPlanConfig).bytes)))
	return append(answer, fieldsOf(own, fieldPlanReplace).encode()...), err
}

func (b block) apply(request []byte) ([]byte, error) {
	planned, err := b.decode(request, fieldApplyPlanned)
	if err != nil {
		return nil, err
	}
	return b.encode(fieldNewState, b.madeUp(planned, request))
}

// planned leaves the computed attributes as they were, or unknown in a new object. So an
// object changes only if its arguments do. Those of nested blocks stay null.
func (b block) planned(config, prior cty.Value) cty.Value {
	if config.IsNull() {
		return config
	}
	attributes := b.withoutWriteOnly(config).AsValueMap()
	for _, name := range b.computed {
		switch {
		case !attributes[name].IsNull():
		case prior.IsNull():
			attributes[name] = cty.UnknownVal(b.kind.AttributeType(name))
		default:
			attributes[name] = prior.GetAttr(name)
		}
	}
	return cty.ObjectVal(attributes)
}

// madeUp fills in what is unknown. Objects with equal arguments get equal values.
func (b block) madeUp(planned cty.Value, request []byte) cty.Value {
	if planned.IsNull() {
		return planned
	}
	attributes, seed := planned.AsValueMap(), string(fieldOf(request, fieldTypeName).bytes)+planned.GoString()
	for _, name := range b.computed {
		if !attributes[name].IsKnown() {
			attributes[name] = madeup.Value(b.kind.AttributeType(name), name, seed)
		}
	}
	return cty.ObjectVal(attributes)
}

func (b block) decode(message []byte, number protowire.Number) (cty.Value, error) {
	encoded := valueOf(message, number)
	if encoded == nil {
		return cty.NullVal(b.kind), nil
	}
	return msgpack.Unmarshal(encoded, b.kind)
}

// encode returns a field that holds a DynamicValue.
func (b block) encode(number protowire.Number, value cty.Value) ([]byte, error) {
	encoded, err := msgpack.Marshal(value, b.kind)
	return appendField(nil, number, appendField(nil, fieldMsgpack, encoded)), err
}
