package api

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/redact"
)

var maskedVariable = strconv.Quote(redact.Mask)

// maskedVariables has a mask in the place of each that is sensitive or may be, or has a secret anywhere in it.
// byOwner has the variables as another member shows them, which knows the module.
func (s *Server) maskedVariables(task config.Task, byOwner map[string]string) map[string]string {
	masked, sensitive := task.WrittenVariables(), driver.SensitiveVariables(s.Controller.Config(), task)
	for _, name := range driver.UndeclaredVariables(s.Controller.Config(), task) {
		if byOwner[name] != masked[name] {
			masked[name] = maskedVariable
		}
	}
	for name, value := range task.WrittenVariables() {
		// HCL has several ways to spell a string, so the text alone would not do.
		texts := append(config.Task{Variables: map[string]string{name: value}}.VariableStrings(), value)
		if sensitive[name] != "" || slices.ContainsFunc(texts, func(text string) bool { return s.Redactor.String(text) != text }) {
			masked[name] = maskedVariable
		}
	}
	return masked
}

// variablesByOwners returns, by task, the variables that other members show in their answers to a
// read of some tasks. It asks only the owners of those whose modules this host does not know.
func (s *Server) variablesByOwners(c *call, tasks ...controller.Status) map[string]map[string]string {
	if s.Cluster == nil || c.forwarded() {
		return nil
	}
	var owners []cluster.Peer
	for _, task := range tasks {
		owner, owned := s.Cluster.Owner(task.Task.Name)
		if owned && !slices.ContainsFunc(owners, owner.Is) && len(driver.UndeclaredVariables(s.Controller.Config(), task.Task)) > 0 {
			owners = append(owners, owner)
		}
	}
	type shownTask struct {
		Name      string
		Variables map[string]string
	}
	type reply struct {
		Task  shownTask
		Tasks []shownTask
	}
	shown := map[string]map[string]string{}
	for _, answer := range askPeers[reply](s, c, owners, c.URL.RequestURI(), peerTimeout) { // after an error, they stay masked
		for _, task := range append(answer.value.Tasks, answer.value.Task) {
			if owner, _ := s.Cluster.Owner(task.Name); owner.Is(answer.peer) {
				shown[task.Name] = task.Variables
			}
		}
	}
	return shown
}

// encodeTask masks the parts of a task that may hold a secret. byOwner may be nil.
func (s *Server) encodeTask(task config.Task, byOwner map[string]string) json.RawMessage {
	task.Variables, task.Module = s.maskedVariables(task, byOwner), s.Redactor.String(task.Module)
	task.VariableTexts = nil // Variables has them now
	task.SecretValues = nil
	task.AfterApply, task.GuardCommand = slices.Clone(task.AfterApply), slices.Clone(task.GuardCommand)
	for _, command := range [][]string{task.AfterApply, task.GuardCommand} {
		for i, argument := range command {
			command[i] = s.Redactor.String(argument)
		}
	}
	return task.APIForm()
}

// unmask lets a task be sent back as it was read: each part that is still as
// encodeTask masked it gets its present value, and what was secret stays so.
func (s *Server) unmask(body json.RawMessage, present config.Task) json.RawMessage {
	var task map[string]any
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if !bytes.Contains(body, []byte(redact.Mask)) && len(present.SecretValues) == 0 || decoder.Decode(&task) != nil || task == nil {
		return body
	}
	if _, given := task["secret_values"]; !given && len(present.SecretValues) > 0 {
		task["secret_values"] = present.SecretValues
	}
	variables, _ := task["variables"].(map[string]any)
	for name, value := range present.WrittenVariables() {
		if variables[name] == maskedVariable { // though it may have been read before its module was known
			variables[name] = value
		}
	}
	if task["module"] == s.Redactor.String(present.Module) {
		task["module"] = present.Module
	}
	for setting, arguments := range map[string][]string{"after_apply": present.AfterApply, "guard": present.GuardCommand} {
		block, _ := task[setting].(map[string]any)
		command, _ := block["command"].([]any)
		for i, argument := range arguments {
			if i < len(command) && command[i] == s.Redactor.String(argument) {
				command[i] = argument
			}
		}
	}
	unmasked, _ := json.Marshal(task) // it came from JSON
	return unmasked
}

// refuseMasks keeps a mask from reaching a device in a secret's place.
func refuseMasks(task config.Task) error {
	if strings.Contains(task.Module, redact.Mask) {
		return badRequest("module holds %s where a credential was masked; send the real source", redact.Mask)
	}
	texts := slices.AppendSeq(slices.Concat(task.AfterApply, task.GuardCommand), maps.Values(task.Variables))
	if slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, redact.Mask) }) {
		return badRequest("a variable or a command holds %s where a secret was masked; send the real value", redact.Mask)
	}
	return nil
}
