package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/hashicorp/terraform-exec/tfexec"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// shortParting is how long a short command has to end once it is interrupted.
const shortParting = 2 * time.Second

// call runs a short command through terraform-exec. It must start no provider,
// which a kill would leave running; capture is for those that do.
func call[T any](ctx context.Context, f *folder, do func(context.Context, *tfexec.Terraform) (T, error)) (result T, err error) {
	tf, err := tfexec.NewTerraform(f.dir, f.engine.Path)
	if err != nil {
		return result, err
	}
	if err := errors.Join(tf.SetEnv(f.shortEnv()), tf.SetWaitDelay(shortParting)); err != nil {
		return result, err
	}
	err = f.short(ctx, func(ctx context.Context) (err error) {
		result, err = do(ctx, tf)
		return err
	})
	return result, err
}

// do is call for a command with no result.
func (f *folder) do(ctx context.Context, command func(context.Context, *tfexec.Terraform) error) error {
	_, err := call(ctx, f, func(ctx context.Context, tf *tfexec.Terraform) (struct{}, error) {
		return struct{}{}, command(ctx, tf)
	})
	return err
}

// capture runs a short command under the watchdog, and returns what it printed.
// That may hold secrets, and goes nowhere else.
func (f *folder) capture(ctx context.Context, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := exec.Command(f.engine.Path, args...) //nolint:noctx // supervise acts on ctx
	cmd.Dir, cmd.Stdout, cmd.Stderr = f.dir, &stdout, &stderr
	for name, value := range f.shortEnv() {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	err := f.short(ctx, func(ctx context.Context) error {
		over, stop := wait.Linger(ctx, shortParting)
		defer stop()
		if err := supervise(ctx, cmd, over.Done(), f.held); err != nil {
			return fmt.Errorf("%w\n%s", err, stderr.String())
		}
		return nil
	})
	return stdout.String(), err
}

// captureJSON is capture for a command that prints one JSON value.
func (f *folder) captureJSON(ctx context.Context, into json.Unmarshaler, args ...string) error {
	text, err := f.capture(ctx, args...)
	if err != nil {
		return err
	}
	if err := json.NewDecoder(strings.NewReader(text)).Decode(into); err != nil {
		return f.classifyText(err)
	}
	return nil
}

// shortEnv leaves out TF_VAR_ and the like, which terraform-exec refuses and
// short commands have no use for.
func (f *folder) shortEnv() map[string]string {
	env := map[string]string{}
	for _, entry := range f.env {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return tfexec.CleanEnv(env)
}

// short gives a command the task's timeout, counts its time, and explains its failure.
func (f *folder) short(ctx context.Context, command func(context.Context) error) error {
	ctx, _, stop := f.limited(ctx)
	defer stop()
	begun := time.Now()
	err := command(ctx)
	f.spent += time.Since(begun)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return failure.From(context.Cause(ctx), failure.Interrupted)
	}
	return f.classifyText(err)
}

func (f *folder) classifyText(err error) error {
	r := &report{}
	r.stderr.WriteString(ansiColour.ReplaceAllString(strings.Replace(err.Error(), "Error: ", "\nError: ", 1), ""))
	r.classify(failure.NewClassifier(f.task.Retry.On, f.task.Retry.Never), f.redactor)
	return failure.Combine(r.failures)
}
