package main

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/lockstep-sync/lockstep/e2e/device"
)

// ruleResource is an object that goes by its name and has no id, as most of a new provider's are.
// Its zone, if it has one, begins its name on the device, and an import can't give one.
type ruleResource struct {
	objectResource
	hasID bool // then it is a device_entry, whose id is its bare name
}

func ruleRequest(ctx context.Context, op string, rule tfsdk.State, diagnostics *diag.Diagnostics) device.Request {
	get := func(attribute string) string {
		var value types.String
		diagnostics.Append(rule.GetAttribute(ctx, path.Root(attribute), &value)...)
		return value.ValueString()
	}
	return device.Request{Op: op, Name: get("zone") + get("name"), Value: get("value")}
}

func (r ruleResource) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = "device_rule"
	if r.hasID {
		resp.TypeName = "device_entry"
	}
}

func (r ruleResource) Schema(ctx context.Context, req resource.SchemaRequest, resp *resource.SchemaResponse) {
	r.objectResource.Schema(ctx, req, resp)
	if !r.hasID {
		delete(resp.Schema.Attributes, "id")
	}
	resp.Schema.Attributes["password_wo"] = schema.StringAttribute{Optional: true, WriteOnly: true}
	resp.Schema.Attributes["zone"] = schema.StringAttribute{Optional: true}
	resp.Schema.Version = 3 // and it can't upgrade any other
}

func (r ruleResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	if err := r.change(ctx, ruleRequest(ctx, "create", tfsdk.State(req.Plan), &resp.Diagnostics)); err != nil {
		resp.Diagnostics.AddError("creating the rule", err.Error())
		return
	}
	resp.State = tfsdk.State(req.Plan)
	r.setID(ctx, &resp.State, &resp.Diagnostics)
}

func (r ruleResource) setID(ctx context.Context, rule *tfsdk.State, diagnostics *diag.Diagnostics) {
	if r.hasID {
		var name types.String
		diagnostics.Append(rule.GetAttribute(ctx, path.Root("name"), &name)...)
		diagnostics.Append(rule.SetAttribute(ctx, path.Root("id"), name)...)
	}
}

func (r ruleResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	switch found, err := r.call(ctx, ruleRequest(ctx, "read", req.State, &resp.Diagnostics)); {
	case err != nil:
		resp.Diagnostics.AddError("reading the rule", err.Error())
	case found.Missing:
		resp.State.RemoveResource(ctx)
	default:
		resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("value"), found.Value)...)
	}
}

func (r ruleResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	if err := r.change(ctx, ruleRequest(ctx, "update", tfsdk.State(req.Plan), &resp.Diagnostics)); err != nil {
		resp.Diagnostics.AddError("updating the rule", err.Error())
		return
	}
	resp.State = tfsdk.State(req.Plan)
}

func (r ruleResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	if err := r.change(ctx, ruleRequest(ctx, "delete", req.State, &resp.Diagnostics)); err != nil {
		resp.Diagnostics.AddError("deleting the rule", err.Error())
	}
}

func (r ruleResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	resource.ImportStatePassthroughID(ctx, path.Root("name"), req, resp)
	r.setID(ctx, &resp.State, &resp.Diagnostics)
}
