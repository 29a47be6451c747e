package recovery

// IDByRule returns the ID that an adopt rule gives an object which exists, or "".
func IDByRule(rule string, attributes map[string]any) string {
	id, _ := idByRule(rule, Change{After: attributes})
	return id
}
