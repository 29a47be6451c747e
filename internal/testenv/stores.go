package testenv

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
)

// This file has stand-ins for the stores that no server can be had for. Each answers just what its backend asks.

// serveInTurn returns the URL of a server that handles one request at a time.
func serveInTurn(t testing.TB, handle func(w http.ResponseWriter, r *http.Request, body []byte)) string {
	var mu sync.Mutex
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // the client was killed
		}
		mu.Lock()
		defer mu.Unlock()
		handle(w, r, body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

type object = map[string]any

func reply(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value)
}

// StartGCS starts a bucket called states, and returns its storage_custom_endpoint.
func StartGCS(t testing.TB) string {
	stored, generation := map[string][]byte{}, 0
	describe := func(name string) object {
		return object{"bucket": "states", "name": name, "generation": fmt.Sprint(generation)}
	}
	refuse := func(w http.ResponseWriter, status int) { reply(w, status, object{"error": object{"code": status}}) }
	return serveInTurn(t, func(w http.ResponseWriter, r *http.Request, body []byte) {
		name, isAPI := strings.CutPrefix(r.URL.Path, "/storage/v1/b/states/o")
		name = strings.TrimPrefix(strings.TrimPrefix(name, "/states"), "/")
		switch content, exists := stored[name]; {
		case strings.HasPrefix(r.URL.Path, "/upload/"):
			name, content = readUpload(r, body)
			if _, exists := stored[name]; exists && r.URL.Query().Get("ifGenerationMatch") == "0" {
				refuse(w, http.StatusPreconditionFailed)
				return
			}
			stored[name], generation = content, generation+1
			reply(w, http.StatusOK, describe(name))
		case name == "":
			var items []object
			for _, name := range slices.Sorted(maps.Keys(stored)) {
				items = append(items, describe(name))
			}
			reply(w, http.StatusOK, object{"items": items})
		case !exists:
			refuse(w, http.StatusNotFound)
		case r.Method == http.MethodDelete:
			delete(stored, name)
			w.WriteHeader(http.StatusNoContent)
		case isAPI && r.URL.Query().Get("alt") != "media":
			reply(w, http.StatusOK, describe(name))
		default:
			_, _ = w.Write(content)
		}
	}) + "/storage/v1/"
}

func readUpload(r *http.Request, body []byte) (name string, content []byte) {
	_, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	parts := multipart.NewReader(bytes.NewReader(body), parameters["boundary"])
	var metadata struct{ Name string }
	if part, err := parts.NextPart(); err == nil {
		_ = json.NewDecoder(part).Decode(&metadata)
	}
	if part, err := parts.NextPart(); err == nil {
		content, _ = io.ReadAll(part)
	}
	return metadata.Name, content
}

// StartKubernetes starts an API that has Secrets and Leases, and returns its URL.
func StartKubernetes(t testing.TB) string {
	secrets := map[string]object{}
	var leases [][]byte // as they came, which may be as protobuf; the newest first
	return serveInTurn(t, func(w http.ResponseWriter, r *http.Request, body []byte) {
		name, writes := path.Base(r.URL.Path), r.Method == http.MethodPost || r.Method == http.MethodPut
		isLease := strings.Contains(r.URL.Path, "/leases")
		if isLease && writes {
			leases = slices.Insert(leases, 0, body)
		}
		lease := slices.IndexFunc(leases, func(lease []byte) bool { return isLease && (writes || bytes.Contains(lease, []byte(name))) })
		switch {
		case r.Method == http.MethodDelete:
			delete(secrets, name)
			reply(w, http.StatusOK, object{"kind": "Status", "apiVersion": "v1", "status": "Success"})
		case lease >= 0:
			w.Header().Set("Content-Type", "application/vnd.kubernetes.protobuf")
			if json.Valid(leases[lease]) {
				w.Header().Set("Content-Type", "application/json")
			}
			_, _ = w.Write(leases[lease])
		case writes:
			secret := object{"kind": "Secret", "apiVersion": "v1"}
			var named struct{ Metadata struct{ Name string } }
			_, _ = json.Unmarshal(body, &secret), json.Unmarshal(body, &named)
			secret["kind"], secret["apiVersion"], secrets[named.Metadata.Name] = "Secret", "v1", secret
			reply(w, http.StatusOK, secret)
		case name == "secrets":
			reply(w, http.StatusOK, object{"kind": "SecretList", "apiVersion": "v1", "items": withLabels(secrets, r.URL.Query().Get("labelSelector"))})
		case secrets[name] != nil:
			reply(w, http.StatusOK, secrets[name])
		default:
			reply(w, http.StatusNotFound, object{"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "NotFound", "code": http.StatusNotFound})
		}
	})
}

func withLabels(secrets map[string]object, selector string) []object {
	found := []object{}
	for _, secret := range secrets {
		metadata, _ := secret["metadata"].(object)
		labels, _ := metadata["labels"].(object)
		if !slices.ContainsFunc(strings.Split(selector, ","), func(term string) bool {
			name, value, _ := strings.Cut(term, "=")
			return labels[name] != value
		}) {
			found = append(found, secret)
		}
	}
	return found
}

// StartDynamoDB starts a table whose items go by their LockID, and returns its URL.
func StartDynamoDB(t testing.TB) string {
	type item map[string]struct{ S string }
	items := map[string]item{}
	return serveInTurn(t, func(w http.ResponseWriter, r *http.Request, body []byte) {
		var request struct {
			Item, Key           item
			ConditionExpression string
		}
		_ = json.Unmarshal(body, &request)
		id, answer := request.Item["LockID"].S+request.Key["LockID"].S, object{}
		switch present, exists := items[id]; {
		case request.Item != nil && exists && request.ConditionExpression != "":
			reply(w, http.StatusBadRequest, object{"__type": "com.amazonaws.dynamodb.v20120810#ConditionalCheckFailedException"})
			return
		case request.Item != nil:
			items[id] = request.Item
		case strings.HasSuffix(r.Header.Get("X-Amz-Target"), "DeleteItem"):
			delete(items, id)
		case exists:
			answer["Item"] = present
		}
		reply(w, http.StatusOK, answer)
	})
}
