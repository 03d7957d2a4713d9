// Package device reads the state of the machine's GPUs from sysfs and the vendors' tools.
package device
