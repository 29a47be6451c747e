package workdir

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/templates"
)

// Cipher has OpenTofu encrypt and decrypt states as it would the task's own, so
// that Lockstep never handles a key. Each use is a command in an empty folder.
type Cipher struct {
	dir       Dir
	terraform *engine.Terraform
}

// Cipher returns the folder's, for a Terraform that runs there.
func (d Dir) Cipher(tf *engine.Terraform) Cipher { return Cipher{dir: d, terraform: tf} }

var (
	encryptionBlock = regexp.MustCompile(`\bencryption"?\s*[{:]`)
	stateBlock      = regexp.MustCompile(`\bstate"?\s*[{:]`)
)

// InUse reports whether the engine encrypts the states that it writes.
func (c Cipher) InUse() bool {
	if !c.terraform.Engine.Binary.IsOpenTofu() {
		return false
	}
	settings := engine.Getenv(c.terraform.Env, "TF_ENCRYPTION")
	for _, content := range c.settingsFiles() {
		settings += string(content)
	}
	return stateBlock.MatchString(settings)
}

// settingsFiles returns those of the operator's files in the folder that set up encryption.
func (c Cipher) settingsFiles() map[string][]byte {
	found := map[string][]byte{}
	entries, _ := os.ReadDir(c.dir.root)
	for _, entry := range entries {
		if name := entry.Name(); engine.IsModuleFile(name) && !slices.Contains(templates.FileNames(), name) {
			if content, _ := os.ReadFile(c.dir.Path(name)); encryptionBlock.Match(content) {
				found[name] = content
			}
		}
	}
	return found
}

// Seal encrypts a state's JSON. The engine raises its serial by one.
func (c Cipher) Seal(ctx context.Context, plain []byte) (envelope []byte, err error) {
	err = c.inEmptyFolder(func(tf *engine.Terraform, stateFile string) error {
		if err := tf.PushState(ctx, plain); err != nil {
			return err
		}
		envelope, err = os.ReadFile(stateFile)
		return err
	})
	return envelope, err
}

// Open decrypts an envelope.
func (c Cipher) Open(ctx context.Context, envelope []byte) (opened statefile.State, err error) {
	err = c.inEmptyFolder(func(tf *engine.Terraform, stateFile string) error {
		if err := files.Write(stateFile, envelope); err != nil {
			return err
		}
		plain, err := tf.PullState(ctx)
		if err == nil {
			opened, err = statefile.Parse(plain)
		}
		return err
	})
	opened.Envelope = envelope
	return opened, err
}

// Complete returns a state that can be both read and kept: decrypted if it was
// encrypted, and with an envelope if states are to be.
func (c Cipher) Complete(ctx context.Context, s statefile.State) (statefile.State, error) {
	switch {
	case s.Encrypted:
		return c.Open(ctx, s.Raw)
	case s.Serial == 0 || s.Envelope != nil || !c.InUse(): // at 0, nothing has been written to it
		return s, nil
	}
	if kept := ReadState(c.dir.CopyFile()); kept.Encrypted && kept.Lineage == s.Lineage && kept.Serial == s.Serial {
		s.Envelope = kept.Raw
		return s, nil
	}
	return c.withEnvelope(ctx, s)
}

func (c Cipher) withEnvelope(ctx context.Context, s statefile.State) (statefile.State, error) {
	plain, err := s.WithSerial(s.Serial - 1)
	if err == nil {
		s.Envelope, err = c.Seal(ctx, plain)
	}
	return s, err
}

// SealKept encrypts the states that were kept before encryption was turned on.
func (c Cipher) SealKept(ctx context.Context) error {
	for _, kept := range c.dir.allStates() {
		s := ReadState(kept.File)
		if s.Encrypted || s.Serial == 0 {
			continue
		}
		s, err := c.withEnvelope(ctx, s)
		if err != nil {
			return err
		}
		if err := errors.Join(files.WriteSynced(kept.File, s.Envelope), os.Chtimes(kept.File, kept.Seen, kept.Seen)); err != nil {
			return err
		}
	}
	return nil
}

// inEmptyFolder may be used beside a command of the task's own Terraform.
func (c Cipher) inEmptyFolder(use func(tf *engine.Terraform, stateFile string) error) error {
	empty, err := os.MkdirTemp(c.dir.Path(privateDir), "cipher-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(empty)
	for name, content := range c.settingsFiles() {
		if err := files.Write(filepath.Join(empty, name), content); err != nil {
			return err
		}
	}
	tf := c.terraform
	return use(&engine.Terraform{Engine: tf.Engine, Dir: empty, Env: tf.Env, Log: tf.Log}, filepath.Join(empty, "terraform.tfstate"))
}
