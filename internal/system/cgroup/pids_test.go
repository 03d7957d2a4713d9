package cgroup

import (
	"math"
	"os"
	"testing"
	"testing/fstest"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFreeTasks(t *testing.T) {
	mount := t.TempDir()
	require.NoError(t, os.CopyFS(mount, fstest.MapFS{
		"pod/pids.max":          {Data: []byte("100\n")},
		"pod/pids.current":      {Data: []byte("70\n")},
		"pod/job/pids.max":      {Data: []byte("50\n")},
		"pod/job/pids.current":  {Data: []byte("5\n")},
		"free/pids.max":         {Data: []byte("max\n")},
		"pids/old/pids.max":     {Data: []byte("64\n")},
		"pids/old/pids.current": {Data: []byte("4\n")},
	}))
	assert.Equal(t, 30, freeTasks(mount, []procfs.Cgroup{{Path: "/pod/job"}}), "the group above has less room")
	assert.Equal(t, math.MaxInt, freeTasks(mount, []procfs.Cgroup{{Path: "/free"}}))
	assert.Equal(t, 60, freeTasks(mount, []procfs.Cgroup{{Path: "/pod"}, {HierarchyID: 8, Controllers: []string{"pids"}, Path: "/old"}}))
}
