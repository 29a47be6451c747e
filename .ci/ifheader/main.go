// Ifheader reports each `if` whose header does something that its condition does
// not test, such as `if log.Debug("no drift"); failing {`. A reader takes the
// header for a part of the question, and misses that it always runs.
//
// Its arguments are folders. One that ends in /... includes those below it.
package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func main() {
	log.SetFlags(0)
	var findings []token.Position
	for _, pattern := range os.Args[1:] {
		found, err := checkFolder(pattern)
		if err != nil {
			log.Fatal(err)
		}
		findings = append(findings, found...)
	}
	for _, position := range findings {
		fmt.Printf("%s: the condition does not test this; move it to a line before the `if`\n", position)
	}
	if len(findings) > 0 {
		os.Exit(1)
	}
}

func checkFolder(pattern string) ([]token.Position, error) {
	root, recursive := strings.CutSuffix(pattern, "/...")
	files := token.NewFileSet()
	var findings []token.Position
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != root && (!recursive || entry.Name() == "testdata"):
			return fs.SkipDir
		case filepath.Ext(path) != ".go":
			return nil
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			if statement, ok := node.(*ast.IfStmt); ok && !testsItsHeader(statement) {
				findings = append(findings, files.Position(statement.Init.Pos()))
			}
		}
		return nil
	})
	return findings, err
}

// testsItsHeader reports whether the condition uses every value that the header
// computes. Of several results of one expression, as in `v, ok := m[k]`, one is enough.
func testsItsHeader(statement *ast.IfStmt) bool {
	tested := func(target ast.Expr) bool { return mentions(statement.Cond, target) }
	switch header := statement.Init.(type) {
	case nil:
		return true
	case *ast.IncDecStmt:
		return tested(header.X)
	case *ast.AssignStmt:
		if len(header.Rhs) == 1 {
			return slices.ContainsFunc(header.Lhs, tested)
		}
		return !slices.ContainsFunc(header.Lhs, func(target ast.Expr) bool { return !tested(target) })
	}
	return false
}

// mentions reports whether target is a part of condition.
func mentions(condition, target ast.Expr) bool {
	fieldNames := map[ast.Expr]bool{} // the err of run.err is not the variable err
	for node := range ast.Preorder(condition) {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			fieldNames[selector.Sel] = true
		}
		if part, ok := node.(ast.Expr); ok && !fieldNames[part] && types.ExprString(part) == types.ExprString(target) {
			return true
		}
	}
	return false
}
