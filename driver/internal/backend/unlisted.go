package backend

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"

	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/templates"
)

// PullUnlisted returns the state of a workspace that a listing lacks, or nothing if it has none.
// It creates no workspace and takes no lock.
func PullUnlisted(ctx context.Context, tf *engine.Terraform, settings config.Backend, listed []string, workspace string) (stored []byte, err error) {
	if !settings.Kind().ListHidesDenial || len(listed) > 1 { // a listing that was denied has only the default workspace
		return nil, nil
	}
	err = ByKey(ctx, tf, settings, workspace, func(tf *engine.Terraform) (err error) {
		stored, err = tf.PullState(ctx)
		return err
	})
	return bytes.TrimSpace(stored), err
}

// ByKey lends a Terraform whose default workspace is another's object in S3, with the same lock.
// In a workspace that is not listed, every command first locks it and makes a state. Even force-unlock does.
func ByKey(ctx context.Context, tf *engine.Terraform, settings config.Backend, workspace string, use func(*engine.Terraform) error) error {
	key := settings.S3Key(workspace)
	settings.Args = maps.Clone(settings.Args)
	settings.Args["key"] = cty.StringVal(key)

	aside := *tf
	aside.Dir = filepath.Join(tf.Dir, ".by-key")
	defer os.RemoveAll(aside.Dir)
	err := errors.Join(os.RemoveAll(aside.Dir), os.Mkdir(aside.Dir, 0o700), files.Write(filepath.Join(aside.Dir, "main.tf"), templates.Backend(settings)))
	if err != nil {
		return err
	}
	if err := aside.Init(ctx, engine.InitOptions{}); err != nil {
		return err
	}
	return use(&aside)
}
