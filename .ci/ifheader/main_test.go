package main

import (
	"go/ast"
	"go/parser"
	"testing"
)

func TestHeaders(t *testing.T) {
	for header, allowed := range map[string]bool{
		`ready`:                               true,
		`err := save(); err != nil`:           true,
		`v, ok := m[k]; ok`:                   true,
		`d.id, err = newID(); err != nil`:     true,
		`d.id = cfg.ID; d.id == ""`:           true,
		`a, b := f(), g(); a < b`:             true,
		`run := last(); run.Failed()`:         true,
		`tries++; tries > 3`:                  true,
		`log.Debug("no drift"); failing`:      false,
		`_ = save(); failing`:                 false,
		`err := save(); run.err != nil`:       false,
		`run.End, err = now(), f(); err != e`: false,
		`run.Result = failed; run.Err != nil`: false,
		`tries++; failing`:                    false,
		`done <- true; failing`:               false,
	} {
		function, err := parser.ParseExpr("func() { if " + header + " {} }")
		if err != nil {
			t.Fatal(err)
		}
		if got := testsItsHeader(function.(*ast.FuncLit).Body.List[0].(*ast.IfStmt)); got != allowed {
			t.Errorf("if %s: allowed is %t, want %t", header, got, allowed)
		}
	}
}
