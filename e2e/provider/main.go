// Provider is a real Terraform plugin for tests, lockstep.test/test/device. Its
// resources, device_object and device_rule, live on the fake in package device.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"os"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/lockstep-sync/lockstep/e2e/device"
)

// process is random, since a busy host reuses a process ID within minutes.
var process = rand.Text()

func main() {
	// Protocol 5, so that Terraform 0.13 can use it too.
	options := providerserver.ServeOpts{Address: "lockstep.test/test/device", ProtocolVersion: 5}
	if err := providerserver.Serve(context.Background(), func() provider.Provider { return &plugin{} }, options); err != nil {
		log.Fatal(err)
	}
}

type plugin struct{ url string }

// settings has one argument of each shape. They do nothing but reach the device.
type settings struct {
	URL    string            `tfsdk:"url"    json:"-"`
	Secret *string           `tfsdk:"secret" json:"secret,omitempty"`
	Zones  []string          `tfsdk:"zones"  json:"zones,omitempty"`
	Labels map[string]string `tfsdk:"labels" json:"labels,omitempty"`
	Login  []struct {
		User  string   `tfsdk:"user"  json:"user"`
		Roles []string `tfsdk:"roles" json:"roles,omitempty"`
	} `tfsdk:"login" json:"login,omitempty"`
	Env string `tfsdk:"-" json:"env,omitempty"`
}

func (*plugin) Metadata(_ context.Context, _ provider.MetadataRequest, resp *provider.MetadataResponse) {
	resp.TypeName = "device"
}

func (*plugin) Schema(_ context.Context, _ provider.SchemaRequest, resp *provider.SchemaResponse) {
	strings := schema.ListAttribute{Optional: true, ElementType: types.StringType}
	resp.Schema = schema.Schema{
		Attributes: map[string]schema.Attribute{
			"url":    schema.StringAttribute{Required: true},
			"secret": schema.StringAttribute{Optional: true, Sensitive: true},
			"zones":  strings,
			"labels": schema.MapAttribute{Optional: true, ElementType: types.StringType},
		},
		Blocks: map[string]schema.Block{"login": schema.ListNestedBlock{NestedObject: schema.NestedBlockObject{
			Attributes: map[string]schema.Attribute{"user": schema.StringAttribute{Required: true}, "roles": strings},
		}}},
	}
}

func (p *plugin) Configure(ctx context.Context, req provider.ConfigureRequest, resp *provider.ConfigureResponse) {
	var s settings
	if resp.Diagnostics.Append(req.Config.Get(ctx, &s)...); resp.Diagnostics.HasError() {
		return
	}
	p.url, s.Env = s.URL, os.Getenv("DEVICE_ENV")
	seen, err := json.Marshal(s)
	if err == nil {
		_, err = p.call(ctx, device.Request{Op: "configure", Value: string(seen)})
	}
	if err != nil {
		resp.Diagnostics.AddError("connecting to the device", err.Error())
	}
}

func (p *plugin) Resources(context.Context) []func() resource.Resource {
	return []func() resource.Resource{
		func() resource.Resource { return objectResource{p} },
		func() resource.Resource { return ruleResource{objectResource: objectResource{p}} },
		func() resource.Resource { return ruleResource{objectResource: objectResource{p}, hasID: true} },
	}
}

func (*plugin) DataSources(context.Context) []func() datasource.DataSource { return nil }

func (p *plugin) call(ctx context.Context, request device.Request) (response device.Response, err error) {
	request.Process = process
	body, err := json.Marshal(request)
	if err != nil {
		return response, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url, bytes.NewReader(body))
	if err != nil {
		return response, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return response, err
	}
	defer resp.Body.Close()
	if err = json.NewDecoder(resp.Body).Decode(&response); err == nil && response.Error != "" {
		if response.Error == device.Panics {
			panic(response.Error)
		}
		err = errors.New(response.Error)
	}
	return response, err
}
