package controller

import "fmt"

// NoSuchTask is the error for a name that no task has. It matches ErrNotFound.
func NoSuchTask(name string) error { return notFound(fmt.Sprintf("there is no task %q", name)) }

// LabelsOf returns those of the task or the set with some name.
func (c *Controller) LabelsOf(name string) (labels map[string]string, exists bool) {
	if w, err := c.worker(name); err == nil {
		task, _, _ := w.mailbox.shownTask()
		return task.Labels, true
	}
	if set := c.setNamed(name); set != nil {
		return set.Template.Labels, true
	}
	return nil, false
}
