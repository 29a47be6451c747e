package engine

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/hashicorp/terraform-exec/tfexec"
	tfjson "github.com/hashicorp/terraform-json"

	"github.com/lockstep-sync/lockstep/state"
)

// unaskedFlags are those that terraform-exec adds to init, plan and apply by
// itself. Most spell out a default, and would override what the operator has put
// in TF_CLI_ARGS. -detailed-exitcode makes a plan with changes look like a crash.
var unaskedFlags = []string{
	"-backend=true", "-get=true", "-get-plugins=true", "-verify-plugins=true", "-upgrade=false",
	"-lock=true", "-lock-timeout=0s", "-refresh=true", "-detailed-exitcode",
}

// unaskedFlagsAt adds terraform-exec's own parallelism, unless one is asked for.
func unaskedFlagsAt(parallelism int) []string {
	if parallelism > 0 {
		return unaskedFlags
	}
	return append(slices.Clip(unaskedFlags), "-parallelism=10")
}

// InitOptions vary an init.
type InitOptions struct {
	Dir           string   // in place of Terraform.Dir
	Env           []string // on top of Terraform.Env
	BackendConfig []string // each NAME=VALUE
}

// Init runs `init`.
func (t *Terraform) Init(ctx context.Context, o InitOptions) error {
	var options []tfexec.InitOption
	for _, setting := range o.BackendConfig {
		options = append(options, tfexec.BackendConfig(setting))
	}
	_, err := t.runLong(ctx, longCommand{
		name: "init", dir: cmp.Or(o.Dir, t.Dir), env: o.Env,
		call: func(ctx context.Context, tf *tfexec.Terraform, _ io.Writer) error { return tf.Init(ctx, options...) },
	})
	return err
}

// PlanOptions vary a plan.
type PlanOptions struct {
	Destroy     bool
	SkipRefresh bool
	Parallelism int // the most that is wanted; 0 for no limit of the caller's
	Targets     []string
	Quiet       bool // what it prints is dropped
}

// Plan runs `plan`, and saves the plan in a file.
func (t *Terraform) Plan(ctx context.Context, file string, o PlanOptions) (Report, error) {
	providers, err := t.providers(ctx)
	if err != nil {
		return Report{}, err
	}
	options := []tfexec.PlanOption{tfexec.Out(file), tfexec.Destroy(o.Destroy), tfexec.Refresh(!o.SkipRefresh)}
	parallelism := t.parallelism("plan", o.Parallelism, providers.Parallelism)
	if parallelism > 0 {
		options = append(options, tfexec.Parallelism(parallelism))
	}
	for _, address := range o.Targets {
		options = append(options, tfexec.Target(address))
	}
	isJSON := t.Engine.Binary.streamsJSON()
	return t.runLong(ctx, longCommand{
		name: "plan", dir: t.Dir, env: providers.Env, parallelism: parallelism, isJSON: isJSON, quiet: o.Quiet,
		call: func(ctx context.Context, tf *tfexec.Terraform, stdout io.Writer) (err error) {
			if isJSON {
				_, err = tf.PlanJSON(ctx, stdout, options...)
			} else {
				_, err = tf.Plan(ctx, options...)
			}
			return err
		},
	})
}

// ApplyOptions vary an apply.
type ApplyOptions struct {
	PlanFile    string   // a saved plan; without one, the apply makes its own
	SkipRefresh bool     // for a plan of its own
	Targets     []string // likewise
	Parallelism int      // as in PlanOptions
	Checkpoint  string   // a mode from Engine.CheckpointMode

	// OnStep, if set, is told of each resource's progress. Terraform's output waits for it.
	OnStep func(state.JournalEntry)
	Events *Events // may be nil
}

// Apply runs `apply`.
func (t *Terraform) Apply(ctx context.Context, o ApplyOptions) (Report, error) {
	providers, err := t.providers(ctx)
	if err != nil {
		return Report{}, err
	}
	var options []tfexec.ApplyOption
	if o.PlanFile != "" {
		options = append(options, tfexec.DirOrPlan(o.PlanFile))
	} else {
		options = append(options, tfexec.Refresh(!o.SkipRefresh))
		for _, address := range o.Targets {
			options = append(options, tfexec.Target(address))
		}
	}
	parallelism := t.parallelism("apply", o.Parallelism, providers.Parallelism)
	if parallelism > 0 {
		options = append(options, tfexec.Parallelism(parallelism))
	}
	isJSON := t.Engine.Binary.streamsJSON()
	return t.runLong(ctx, longCommand{
		name: "apply", dir: t.Dir, env: append(providers.Env, checkpointEnv(o.Checkpoint)), parallelism: parallelism, isJSON: isJSON, onStep: o.OnStep, events: o.Events,
		call: func(ctx context.Context, tf *tfexec.Terraform, stdout io.Writer) error {
			if isJSON {
				return tf.ApplyJSON(ctx, stdout, options...)
			}
			return tf.Apply(ctx, options...)
		},
	})
}

// Invoke runs one of a provider's actions, and changes no resource.
func (t *Terraform) Invoke(ctx context.Context, address string) (Report, error) {
	providers, err := t.providers(ctx)
	if err != nil {
		return Report{}, err
	}
	return t.runLong(ctx, longCommand{
		name: "apply", dir: t.Dir, env: providers.Env, flag: "-invoke=" + address, isJSON: true,
		call: func(ctx context.Context, tf *tfexec.Terraform, stdout io.Writer) error {
			return tf.ApplyJSON(ctx, stdout)
		},
	})
}

// ShowPlan reads a saved plan, whose numbers are kept as they are written. It also returns the engine's own JSON.
func (t *Terraform) ShowPlan(ctx context.Context, file string) (plan *tfjson.Plan, text []byte, err error) {
	var printed bytes.Buffer
	err = t.runWithProviders(ctx, func(ctx context.Context, tf *tfexec.Terraform) (err error) {
		tf.SetStdout(&printed)
		defer tf.SetStdout(nil)
		plan, err = tf.ShowPlanFile(ctx, file, tfexec.JSONNumber(true))
		return err
	})
	return plan, printed.Bytes(), err
}

// ShowPlanText returns a saved plan as a person would see it, secrets included.
func (t *Terraform) ShowPlanText(ctx context.Context, file string) (text string, err error) {
	err = t.runWithProviders(ctx, func(ctx context.Context, tf *tfexec.Terraform) (err error) {
		text, err = tf.ShowPlanFileRaw(ctx, file)
		return err
	})
	return text, err
}

// ProviderSchemas runs `providers schema`.
func (t *Terraform) ProviderSchemas(ctx context.Context) (schemas *tfjson.ProviderSchemas, err error) {
	err = t.runWithProviders(ctx, func(ctx context.Context, tf *tfexec.Terraform) (err error) {
		schemas, err = tf.ProvidersSchema(ctx)
		return err
	})
	return schemas, err
}

// PullState runs `state pull`. That locks a workspace which is not listed.
func (t *Terraform) PullState(ctx context.Context) ([]byte, error) {
	var text string
	err := t.runLocking(ctx, func(ctx context.Context, tf *tfexec.Terraform) (err error) {
		text, err = tf.StatePull(ctx)
		return err
	})
	return []byte(text), err
}

// PushState overwrites the backend's state with a state's JSON, which touches no disk.
// Terraform's own checks are too weak to be of use, so they are off, and the caller makes its own.
func (t *Terraform) PushState(ctx context.Context, content []byte) error {
	return t.push(ctx, content, true)
}

// PushNextState is PushState for a state whose serial is one above the backend's. It fails if somebody has written meanwhile.
func (t *Terraform) PushNextState(ctx context.Context, content []byte) error {
	return t.push(ctx, content, false)
}

func (t *Terraform) push(ctx context.Context, content []byte, force bool) error {
	return pastClashes(ctx, func() error { // each try needs a pipe of its own
		return throughPipe(ctx, content, func(path string) error {
			return t.tryShort(ctx, shortCommand{locks: true}, func(ctx context.Context, tf *tfexec.Terraform) error {
				return tf.StatePush(ctx, path, tfexec.Force(force), tfexec.Lock(true))
			})
		})
	})
}

// Get runs `get` in a folder, which downloads its modules and nothing else.
func (t *Terraform) Get(ctx context.Context, dir string) error {
	_, err := t.runLong(ctx, longCommand{
		name: "get", dir: dir, quiet: true,
		call: func(ctx context.Context, tf *tfexec.Terraform, _ io.Writer) error { return tf.Get(ctx) },
	})
	return err
}

// ListDownloads follows a Get that has failed, and so has left the manifest as it was.
// Init fails in the same place, but first lists the modules that have arrived.
func (t *Terraform) ListDownloads(ctx context.Context, dir string) {
	_, _ = t.runLong(ctx, longCommand{
		name: "init", dir: dir, quiet: true,
		call: func(ctx context.Context, tf *tfexec.Terraform, _ io.Writer) error {
			return tf.Init(ctx, tfexec.Backend(false))
		},
	})
}

// SetTainted runs `taint` or `untaint`.
func (t *Terraform) SetTainted(ctx context.Context, address string, tainted bool) error {
	return t.runLocking(ctx, func(ctx context.Context, tf *tfexec.Terraform) error {
		if tainted {
			return tf.Taint(ctx, address)
		}
		return tf.Untaint(ctx, address)
	})
}

// TryLock takes the backend's lock, changes nothing, and gives it back. Its
// error is the only way to see who holds that lock.
func (t *Terraform) TryLock(ctx context.Context) error {
	return t.runLocking(ctx, func(ctx context.Context, tf *tfexec.Terraform) error {
		return tf.Untaint(ctx, "lockstep_probe.absent", tfexec.AllowMissing(true))
	})
}

// ForceUnlock runs `force-unlock`.
func (t *Terraform) ForceUnlock(ctx context.Context, id string) error {
	return t.runShort(ctx, func(ctx context.Context, tf *tfexec.Terraform) error { return tf.ForceUnlock(ctx, id) })
}

// Workspaces runs `workspace list`.
func (t *Terraform) Workspaces(ctx context.Context) (names []string, err error) {
	err = t.runShort(ctx, func(ctx context.Context, tf *tfexec.Terraform) (err error) {
		names, _, err = tf.WorkspaceList(ctx)
		return err
	})
	return names, err
}

// NewWorkspace runs `workspace new`, which also selects it.
func (t *Terraform) NewWorkspace(ctx context.Context, name string) error {
	return t.runLocking(ctx, func(ctx context.Context, tf *tfexec.Terraform) error { return tf.WorkspaceNew(ctx, name) })
}

// SelectWorkspace runs `workspace select`.
func (t *Terraform) SelectWorkspace(ctx context.Context, name string) error {
	return t.runShort(ctx, func(ctx context.Context, tf *tfexec.Terraform) error { return tf.WorkspaceSelect(ctx, name) })
}

// DeleteWorkspace runs `workspace delete`.
func (t *Terraform) DeleteWorkspace(ctx context.Context, name string) error {
	return t.runLocking(ctx, func(ctx context.Context, tf *tfexec.Terraform) error { return tf.WorkspaceDelete(ctx, name) })
}
