package main

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/lockstep-sync/lockstep/e2e/device"
)

// ruleResource is an object that goes by its name and has no id, as most of a new provider's are.
// Its zone, if it has one, begins its name on the device, and an import can't give one.
type ruleResource struct{ objectResource }

type rule struct {
	Name     types.String `tfsdk:"name"`
	Value    types.String `tfsdk:"value"`
	Zone     types.String `tfsdk:"zone"`
	Password types.String `tfsdk:"password_wo"`
}

func (o rule) request(op string) device.Request {
	return device.Request{Op: op, Name: o.Zone.ValueString() + o.Name.ValueString(), Value: o.Value.ValueString()}
}

func (ruleResource) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = "device_rule"
}

func (r ruleResource) Schema(ctx context.Context, req resource.SchemaRequest, resp *resource.SchemaResponse) {
	r.objectResource.Schema(ctx, req, resp)
	delete(resp.Schema.Attributes, "id")
	resp.Schema.Attributes["password_wo"] = schema.StringAttribute{Optional: true, WriteOnly: true}
	resp.Schema.Attributes["zone"] = schema.StringAttribute{Optional: true}
	resp.Schema.Version = 3 // and it can't upgrade any other
}

func (r ruleResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var o rule
	resp.Diagnostics.Append(req.Plan.Get(ctx, &o)...)
	if err := r.change(ctx, o.request("create")); err != nil {
		resp.Diagnostics.AddError("creating the rule", err.Error())
		return
	}
	resp.Diagnostics.Append(resp.State.Set(ctx, o)...)
}

func (r ruleResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var o rule
	resp.Diagnostics.Append(req.State.Get(ctx, &o)...)
	switch found, err := r.call(ctx, o.request("read")); {
	case err != nil:
		resp.Diagnostics.AddError("reading the rule", err.Error())
	case found.Missing:
		resp.State.RemoveResource(ctx)
	default:
		resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("value"), found.Value)...)
	}
}

func (r ruleResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	var o rule
	resp.Diagnostics.Append(req.Plan.Get(ctx, &o)...)
	if err := r.change(ctx, o.request("update")); err != nil {
		resp.Diagnostics.AddError("updating the rule", err.Error())
		return
	}
	resp.Diagnostics.Append(resp.State.Set(ctx, o)...)
}

func (r ruleResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var o rule
	resp.Diagnostics.Append(req.State.Get(ctx, &o)...)
	if err := r.change(ctx, o.request("delete")); err != nil {
		resp.Diagnostics.AddError("deleting the rule", err.Error())
	}
}

func (ruleResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	resource.ImportStatePassthroughID(ctx, path.Root("name"), req, resp)
}
