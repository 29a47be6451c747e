package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/lockstep-sync/lockstep/e2e/device"
)

var errMissing = errors.New("InvalidObjectID.NotFound: the object does not exist")

type objectResource struct{ *plugin }

type object struct {
	ID    types.String `tfsdk:"id"`
	Name  types.String `tfsdk:"name"`
	Value types.String `tfsdk:"value"`
}

func (o object) request(op string) device.Request {
	return device.Request{Op: op, ID: o.ID.ValueString(), Name: o.Name.ValueString(), Value: o.Value.ValueString()}
}

func (objectResource) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = "device_object"
}

func (objectResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = schema.Schema{Attributes: map[string]schema.Attribute{
		"id":    schema.StringAttribute{Computed: true, PlanModifiers: []planmodifier.String{stringplanmodifier.UseStateForUnknown()}},
		"name":  schema.StringAttribute{Required: true, PlanModifiers: []planmodifier.String{stringplanmodifier.RequiresReplace()}},
		"value": schema.StringAttribute{Required: true},
	}}
}

// Create records the ID and then waits for the object, as real providers do. If
// the wait fails, Terraform taints it.
func (r objectResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var o object
	resp.Diagnostics.Append(req.Plan.Get(ctx, &o)...)
	created, err := r.call(ctx, o.request("create"))
	if err != nil {
		resp.Diagnostics.AddError("creating the object", err.Error())
		return
	}
	o.ID = types.StringValue(created.ID)
	resp.Diagnostics.Append(resp.State.Set(ctx, o)...)
	for range 4 {
		if err = r.change(ctx, o.request("wait")); !errors.Is(err, errMissing) {
			break
		}
		time.Sleep(time.Second)
	}
	if err != nil {
		resp.Diagnostics.AddError("waiting for the object", err.Error())
	}
}

func (r objectResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var o object
	resp.Diagnostics.Append(req.State.Get(ctx, &o)...)
	switch found, err := r.call(ctx, o.request("read")); {
	case err != nil:
		resp.Diagnostics.AddError("reading the object", err.Error())
	case found.Missing:
		resp.State.RemoveResource(ctx)
	default:
		o.Name, o.Value = types.StringValue(found.Name), types.StringValue(found.Value)
		resp.Diagnostics.Append(resp.State.Set(ctx, o)...)
	}
}

func (r objectResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	var o object
	resp.Diagnostics.Append(req.Plan.Get(ctx, &o)...)
	if err := r.change(ctx, o.request("update")); err != nil {
		resp.Diagnostics.AddError("updating the object", err.Error())
		if !strings.Contains(err.Error(), device.KeepsPlan) {
			return
		}
	}
	resp.Diagnostics.Append(resp.State.Set(ctx, o)...)
}

func (r objectResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var o object
	resp.Diagnostics.Append(req.State.Get(ctx, &o)...)
	if err := r.change(ctx, o.request("delete")); err != nil {
		resp.Diagnostics.AddError("deleting the object", err.Error())
	}
}

func (objectResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	resource.ImportStatePassthroughID(ctx, path.Root("id"), req, resp)
}

// change is a call that needs the object to be there.
func (r objectResource) change(ctx context.Context, request device.Request) error {
	response, err := r.call(ctx, request)
	if response.Missing {
		return errMissing
	}
	return err
}
