// Probe is a Terraform provider for the host's tests, lockstep.test/test/probe.
// It writes what happens to each of its processes into a journal in the
// folder PROBE_JOURNAL, and other variables make it misbehave.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/action"
	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/ephemeral"
	"github.com/hashicorp/terraform-plugin-framework/function"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"
)

func main() {
	if refusal := os.Getenv("PROBE_REFUSE"); refusal != "" {
		fmt.Fprintln(os.Stderr, refusal)
		os.Exit(1)
	}
	if lost, err := os.Readlink(os.Getenv("PROBE_JOURNAL") + "/socket"); err == nil { // a variable would void the kept schema
		fmt.Printf("1|6|unix|%s|grpc|\n", lost)
		time.Sleep(time.Hour)
	}
	note("start", "")
	if os.Getenv("PROBE_CHILD") != "" {
		child := exec.CommandContext(context.Background(), "sleep", "600")
		if err := child.Start(); err != nil {
			log.Fatal(err)
		}
		note("child", strconv.Itoa(child.Process.Pid))
	}
	protocol, _ := strconv.Atoi(cmp.Or(os.Getenv("PROBE_PROTOCOL"), "6"))
	options := providerserver.ServeOpts{Address: "lockstep.test/test/probe", ProtocolVersion: protocol}
	if err := providerserver.Serve(context.Background(), func() provider.Provider { return &probe{} }, options); err != nil {
		log.Fatal(err)
	}
	note("shutdown", "")
}

func note(event, detail string) {
	journal, err := os.OpenFile(os.Getenv("PROBE_JOURNAL")+"/journal", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		log.Fatal(err)
	}
	defer journal.Close()
	fmt.Fprintln(journal, event, os.Getpid(), detail)
}

type probe struct{ label string }

type settings struct {
	Label types.String `tfsdk:"label"`
	File  types.String `tfsdk:"file"`
}

// seen is what a process knows of its configuration and its surroundings.
func (p *probe) seen() string {
	marker, _ := os.ReadFile("marker")
	return strings.Join([]string{p.label, os.Getenv("PROBE_VALUE"), string(marker)}, "/")
}

func (*probe) Metadata(_ context.Context, _ provider.MetadataRequest, resp *provider.MetadataResponse) {
	resp.TypeName = "probe"
}

func (*probe) Schema(_ context.Context, _ provider.SchemaRequest, resp *provider.SchemaResponse) {
	required := os.Getenv("PROBE_REQUIRE_LABEL") != ""
	resp.Schema = schema.Schema{Attributes: map[string]schema.Attribute{
		"label": schema.StringAttribute{Required: required, Optional: !required},
		"file":  schema.StringAttribute{Optional: true},
	}}
}

// ValidateConfig goes by what the named file says.
func (*probe) ValidateConfig(ctx context.Context, req provider.ValidateConfigRequest, resp *provider.ValidateConfigResponse) {
	var s settings
	resp.Diagnostics.Append(req.Config.Get(ctx, &s)...)
	note("check", "")
	delay, _ := time.ParseDuration(os.Getenv("PROBE_CHECK_TAKES"))
	time.Sleep(delay)
	switch verdict, _ := os.ReadFile(s.File.ValueString()); string(verdict) {
	case "error":
		resp.Diagnostics.AddError("the file is refused", "")
	case "warning":
		resp.Diagnostics.AddWarning("the file is doubtful", s.Label.ValueString())
	}
}

func (p *probe) Configure(ctx context.Context, req provider.ConfigureRequest, resp *provider.ConfigureResponse) {
	var s settings
	resp.Diagnostics.Append(req.Config.Get(ctx, &s)...)
	p.label = s.Label.ValueString()
	note("configure", p.label)
}

func (p *probe) Resources(context.Context) (all []func() resource.Resource) {
	for _, name := range []string{"probe_thing", "probe_other", "probe_unused"} {
		all = append(all, func() resource.Resource { return thing{p, name} })
	}
	return all
}

func (p *probe) DataSources(context.Context) []func() datasource.DataSource {
	return []func() datasource.DataSource{func() datasource.DataSource { return info{p} }}
}

func (*probe) EphemeralResources(context.Context) []func() ephemeral.EphemeralResource {
	return []func() ephemeral.EphemeralResource{func() ephemeral.EphemeralResource { return lease{} }}
}

func (*probe) Functions(context.Context) []func() function.Function {
	return []func() function.Function{func() function.Function { return shout{} }}
}

func (*probe) Actions(context.Context) []func() action.Action {
	return []func() action.Action{func() action.Action { return countdown{} }}
}
