package api

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/redact"
)

// maskedVariables has a mask in the place of each that is sensitive, or has a secret anywhere in it.
func (s *Server) maskedVariables(task config.Task) map[string]string {
	masked, sensitive := task.WrittenVariables(), driver.SensitiveVariables(s.Controller.Config(), task)
	for name, value := range task.WrittenVariables() {
		// HCL has several ways to spell a string, so the text alone would not do.
		texts := append(config.Task{Variables: map[string]string{name: value}}.VariableStrings(), value)
		if sensitive[name] != "" || slices.ContainsFunc(texts, func(text string) bool { return s.Redactor.String(text) != text }) {
			masked[name] = strconv.Quote(redact.Mask)
		}
	}
	return masked
}

// encodeTask masks the parts of a task that may hold a secret.
func (s *Server) encodeTask(task config.Task) json.RawMessage {
	task.Variables, task.Module = s.maskedVariables(task), s.Redactor.String(task.Module)
	task.VariableTexts = nil // Variables has them now
	task.AfterApply, task.GuardCommand = slices.Clone(task.AfterApply), slices.Clone(task.GuardCommand)
	for _, command := range [][]string{task.AfterApply, task.GuardCommand} {
		for i, argument := range command {
			command[i] = s.Redactor.String(argument)
		}
	}
	return task.APIForm()
}

// unmask lets a task be sent back as it was read: each part
// that is still as encodeTask masked it gets its present value.
func (s *Server) unmask(body json.RawMessage, present config.Task) json.RawMessage {
	var task map[string]any
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if !bytes.Contains(body, []byte(redact.Mask)) || decoder.Decode(&task) != nil {
		return body
	}
	variables, _ := task["variables"].(map[string]any)
	for name, masked := range s.maskedVariables(present) {
		if variables[name] == masked {
			variables[name] = present.WrittenVariables()[name]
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
