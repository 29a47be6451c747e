package backend

import (
	"context"
	"maps"
	"path/filepath"
	"regexp"

	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/templates"
)

// This file has what is particular to the s3 backend.

// PullUnlisted returns the state of a workspace that a listing lacks, or nothing if it has none.
// It creates no workspace and takes no lock.
func PullUnlisted(ctx context.Context, tf *engine.Terraform, settings config.Backend, listed []string, workspace string) (stored []byte, err error) {
	if !settings.Kind().ListHidesDenial || len(listed) > 1 { // a listing that was denied has only the default workspace
		return nil, nil
	}
	err = byKey(ctx, tf, settings, workspace, func(tf *engine.Terraform) (err error) {
		stored, err = tf.PullState(ctx)
		return err
	})
	if found, _ := statefile.Parse(stored); found.Lineage == "" { // for an absent one, an engine prints an empty state
		return nil, err
	}
	return stored, err
}

// AtLock lends a Terraform that can try and break a workspace's lock. With S3 that works
// in any folder, even if the command that was to create the workspace left the lock.
func AtLock(ctx context.Context, tf *engine.Terraform, settings config.Backend, workspace string, use func(*engine.Terraform) error) error {
	if settings.Type != "s3" {
		return use(tf)
	}
	return byKey(ctx, tf, settings, workspace, use)
}

// byKey lends a Terraform whose default workspace is another's object in S3, with the same lock.
// In a workspace that is not listed, every command first locks it and makes a state. Even force-unlock does.
func byKey(ctx context.Context, tf *engine.Terraform, settings config.Backend, workspace string, use func(*engine.Terraform) error) error {
	key := settings.S3Key(workspace)
	direct := settings
	direct.Args = maps.Clone(settings.Args)
	direct.Args["key"] = cty.StringVal(key)

	return files.WithModule(filepath.Join(tf.Dir, ".by-key"), templates.Backend(direct), func(dir string) error {
		aside := *tf
		aside.Dir = dir
		err := aside.Init(ctx, engine.InitOptions{})
		if err == nil {
			err = use(&aside)
		}
		return explainDigest(settings, workspace, err)
	})
}

// staleDigest matches each engine's refusal of a state, and the digest of what S3 has. That is empty if it has nothing.
var staleDigest = regexp.MustCompile(`state data in S3 does not have the expected content\..*?(?:Calculated checksum:|following value:) ?([0-9a-f]{32})?`)

// explainDigest holds a task whose state does not match its digest in DynamoDB. The backend writes one after the
// other, and reads no state while they differ, so none of Terraform's commands can mend that.
func explainDigest(settings config.Backend, workspace string, err error) error {
	match := staleDigest.FindStringSubmatch(failure.Flatten(err))
	if match == nil {
		return err
	}
	table, id := settings.Text("dynamodb_table", ""), settings.Text("bucket", "")+"/"+settings.S3Key(workspace)+"-md5"
	if match[1] == "" {
		return failure.New(failure.StateConflict, "S3 has no state, and the DynamoDB table %s still has its digest", table).
			Advise(`Put the state back, or run this to be offered Lockstep's copy: aws dynamodb delete-item --table-name %s --key '{"LockID":{"S":%q}}'`, table, id)
	}
	return failure.New(failure.StateConflict, "the state in S3 does not match its digest in the DynamoDB table %s, as after a run that died between the two writes", table).
		Advise(`No approval helps. Unless somebody has replaced the state by hand, run: aws dynamodb put-item --table-name %s --item '{"LockID":{"S":%q},"Digest":{"S":%q}}'`,
			table, id, match[1])
}
