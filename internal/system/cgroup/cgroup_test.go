package cgroup

import (
	"os"
	"testing"
	"testing/fstest"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOOMKills(t *testing.T) {
	mount := t.TempDir()
	require.NoError(t, os.CopyFS(mount, fstest.MapFS{
		"memory.events":                         {Data: []byte("oom 9\noom_kill 1\noom_group_kill 8\n")},
		"slurm/job_7/memory.events":             {Data: []byte("oom 9\noom_kill 2\n")},
		"slurm/job_7/task_0/cgroup.procs":       {},
		"memory/memory.oom_control":             {Data: []byte("oom_kill_disable 0\nunder_oom 0\noom_kill 3\n")},
		"memory/slurm/job_7/memory.oom_control": {Data: []byte("oom_kill_disable 0\nunder_oom 0\noom_kill 4\n")},
	}))
	version1 := func(path string) []procfs.Cgroup {
		return []procfs.Cgroup{{Path: "/"}, {HierarchyID: 2, Controllers: []string{"cpu"}, Path: "/"}, {HierarchyID: 4, Controllers: []string{"memory"}, Path: path}}
	}
	for name, c := range map[string]struct {
		groups []procfs.Cgroup
		want   int
	}{
		"a container":                      {[]procfs.Cgroup{{Path: "/"}}, 1},
		"a job":                            {[]procfs.Cgroup{{Path: "/slurm/job_7"}}, 2},
		"a task whose job counts":          {[]procfs.Cgroup{{Path: "/slurm/job_7/task_0"}}, 2},
		"a group outside of the namespace": {[]procfs.Cgroup{{Path: "/../../other"}}, 1},
		"a container under version 1":      {version1("/docker/0a1b"), 3},
		"a job under version 1":            {version1("/slurm/job_7"), 4},
	} {
		assert.Equal(t, c.want, oomKills(mount, c.groups), name)
	}
	assert.Zero(t, OOMKills(t.TempDir()))
}
