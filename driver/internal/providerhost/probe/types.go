package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/action"
	"github.com/hashicorp/terraform-plugin-framework/datasource"
	dataschema "github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/ephemeral"
	"github.com/hashicorp/terraform-plugin-framework/function"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
)

// thing is a resource that records what its process has seen.
type thing struct {
	probe    *probe
	typeName string
}

func (t thing) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = t.typeName
}

func (thing) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = schema.Schema{Attributes: map[string]schema.Attribute{
		"name": schema.StringAttribute{Required: true},
		"seen": schema.StringAttribute{Computed: true},
	}}
}

func (t thing) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var name string
	resp.Diagnostics.Append(req.Plan.GetAttribute(ctx, path.Root("name"), &name)...)
	note("create", name)
	switch name {
	case "crash":
		panic("the probe was told to crash")
	case "hang":
		<-ctx.Done()
	case "await-renewal":
		select {
		case <-renewed:
		case <-time.After(10 * time.Second):
			resp.Diagnostics.AddError("the lease was not renewed", "")
		}
	case "print":
		fmt.Fprintln(os.Stderr, "a word from the probe")
	}
	resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("name"), name)...)
	resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("seen"), t.probe.seen())...)
}

func (thing) Read(context.Context, resource.ReadRequest, *resource.ReadResponse)       {}
func (thing) Update(context.Context, resource.UpdateRequest, *resource.UpdateResponse) {}

func (t thing) Delete(context.Context, resource.DeleteRequest, *resource.DeleteResponse) {
	note("delete", t.typeName)
}

func (thing) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	resource.ImportStatePassthroughID(ctx, path.Root("name"), req, resp)
}

// info is a data source.
type info struct{ probe *probe }

func (info) Metadata(_ context.Context, _ datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = "probe_info"
}

func (info) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	resp.Schema = dataschema.Schema{Attributes: map[string]dataschema.Attribute{"seen": dataschema.StringAttribute{Computed: true}}}
}

func (i info) Read(ctx context.Context, _ datasource.ReadRequest, resp *datasource.ReadResponse) {
	resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("seen"), i.probe.seen())...)
}

// lease is an ephemeral resource.
type lease struct{}

func (lease) Metadata(_ context.Context, _ ephemeral.MetadataRequest, resp *ephemeral.MetadataResponse) {
	resp.TypeName = "probe_lease"
}

func (lease) Schema(context.Context, ephemeral.SchemaRequest, *ephemeral.SchemaResponse) {}

const leaseTerm = 50 * time.Millisecond

// renewed hands each renewal to a create that waits for one.
var renewed = make(chan struct{})

func (lease) Open(_ context.Context, _ ephemeral.OpenRequest, resp *ephemeral.OpenResponse) {
	note("open", "")
	resp.RenewAt = time.Now().Add(leaseTerm)
}

func (lease) Renew(_ context.Context, _ ephemeral.RenewRequest, resp *ephemeral.RenewResponse) {
	select {
	case renewed <- struct{}{}:
	default:
	}
	resp.RenewAt = time.Now().Add(leaseTerm)
}

func (lease) Close(context.Context, ephemeral.CloseRequest, *ephemeral.CloseResponse) {
	note("close", "")
}

// shout is a function.
type shout struct{}

func (shout) Metadata(_ context.Context, _ function.MetadataRequest, resp *function.MetadataResponse) {
	resp.Name = "shout"
}

func (shout) Definition(_ context.Context, _ function.DefinitionRequest, resp *function.DefinitionResponse) {
	resp.Definition = function.Definition{Parameters: []function.Parameter{function.StringParameter{Name: "text"}}, Return: function.StringReturn{}}
}

func (shout) Run(ctx context.Context, req function.RunRequest, resp *function.RunResponse) {
	var text string
	if resp.Error = req.Arguments.Get(ctx, &text); resp.Error == nil {
		resp.Error = resp.Result.Set(ctx, strings.ToUpper(text))
	}
}

// countdown is an action, whose answer is a stream.
type countdown struct{}

func (countdown) Metadata(_ context.Context, _ action.MetadataRequest, resp *action.MetadataResponse) {
	resp.TypeName = "probe_countdown"
}

func (countdown) Schema(context.Context, action.SchemaRequest, *action.SchemaResponse) {}

func (countdown) Invoke(_ context.Context, _ action.InvokeRequest, resp *action.InvokeResponse) {
	for _, word := range []string{"three", "two", "one"} {
		resp.SendProgress(action.InvokeProgressEvent{Message: word})
	}
}
