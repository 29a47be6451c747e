// Package simulation tests the rules of packages machine, attempt, guard and roster together.
// It has only tests.
//
// Each seed picks a few tasks and their settings, and puts them through random
// events and faults. Then the faults stop, and every device must come to match Consul.
//
//	world_test.go      the clock, and the course of one seed
//	settings_test.go   what a seed picks
//	events_test.go     the faults, and what operators do
//	consul_test.go     stands in for Consul
//	owner_test.go      for the controller's loop around a machine
//	steps_test.go      for the controller's part in an attempt
//	workspace_test.go  for the driver
//	device_test.go     for a module, Terraform's plans and a device
//	judge*_test.go     the invariants
package simulation
