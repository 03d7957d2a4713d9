//go:build !linux

package procpoll

import "time"

// Take samples the tree. previous may be nil.
func (Tree) Take(*Sample) *Sample { return &Sample{Time: time.Now()} }

// List is [Tree.Take] without the threads.
func (t Tree) List(previous *Sample) *Sample { return t.Take(previous) }

// TakeRoot samples the root alone.
func (t Tree) TakeRoot() *Sample { return t.Take(nil) }
