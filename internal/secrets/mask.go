package secrets

import (
	"encoding/json"
	"fmt"

	"github.com/hashicorp/hcat/dep"

	"github.com/lockstep-sync/lockstep/internal/redact"
)

// maskFetched masks each value in what hcat has fetched, since a template may
// use one as a part of its result. source is where it came from.
//
// Names are not values: those of keys, secrets, services and nodes stay, as do
// addresses and tags. Plans are made of them, and an operator must be able to
// read a plan to approve it.
func maskFetched(redactor *redact.Redactor, source string, fetched any) {
	maskMeta := func(owner string, meta map[string]string) {
		for name, value := range meta {
			redactor.Rotate(source+"/"+owner+"/"+name, value)
		}
	}
	switch fetched := fetched.(type) {
	case string:
		redactor.Rotate(source, fetched)
	case []*dep.KeyPair:
		for _, pair := range fetched {
			redactor.Rotate(source+"/"+pair.Key, pair.Value)
		}
	case []*dep.HealthService:
		for _, instance := range fetched {
			maskMeta(instance.Node, instance.NodeMeta)
			maskMeta(instance.Node+"/"+instance.ID, instance.ServiceMeta)
		}
	case []*dep.Node:
		for _, node := range fetched {
			maskMeta(node.Node, node.Meta)
		}
	case *dep.CatalogNode:
		if fetched.Node != nil {
			maskMeta("", fetched.Node.Meta)
		}
		for _, service := range fetched.Services {
			maskMeta(service.ID, service.Meta)
		}
	case *dep.Secret:
		maskSecret(redactor, source, fetched)
	}
}

func maskSecret(redactor *redact.Redactor, source string, secret *dep.Secret) {
	if secret == nil { // the write had no reply
		return
	}
	maskData(redactor, source, secret.Data)
	if secret.Auth != nil {
		redactor.Rotate(source+" token", secret.Auth.ClientToken)
	}
	if secret.WrapInfo != nil {
		redactor.Rotate(source+" wrapping token", secret.WrapInfo.Token)
	}
}

// maskData masks the data of a secret from Vault, which is any JSON.
func maskData(redactor *redact.Redactor, source string, data any) {
	switch data := data.(type) {
	case string:
		redactor.Rotate(source, data)
	case json.Number:
		redactor.Rotate(source, data.String())
	case []any:
		for i, element := range data {
			maskData(redactor, fmt.Sprint(source, "/", i), element)
		}
	case map[string]any:
		for name, value := range data {
			if _, isObject := value.(map[string]any); name != "metadata" || !isObject { // KV 2's own record of the version
				maskData(redactor, source+"/"+name, value)
			}
		}
	}
}
