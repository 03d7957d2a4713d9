// Package cgroup reads what the kernel counts for this process's control group.
package cgroup

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
)

// OOMKills returns how many processes of this one's group the kernel has killed
// for lack of memory, or 0 if that cannot be read. sysfs is where /sys is mounted.
func OOMKills(sysfs string) int { return oomKills(sysfs+"/fs/cgroup", ownGroups()) }

var ownGroups = sync.OnceValue(func() []procfs.Cgroup {
	self, err := procfs.Self()
	if err != nil {
		return nil
	}
	groups, _ := self.Cgroups()
	return groups
})

func oomKills(mount string, groups []procfs.Cgroup) int {
	unified := "/"
	for _, group := range groups {
		if group.HierarchyID == 0 {
			unified = group.Path
		}
		if slices.Contains(group.Controllers, "memory") { // version 1
			if text, found := readNearest(mount+"/memory", group.Path, "memory.oom_control"); found {
				return count(text, "oom_kill")
			}
		}
	}
	text, _ := readNearest(mount, unified, "memory.events")
	return count(text, "oom_kill")
}

// readNearest reads a file of the group, or of the nearest above it that has one. A group
// has none where its parent does the counting, and a container sees its own group as the root.
func readNearest(mount, group, name string) (text string, found bool) {
	for group = path.Join("/", group); ; group = path.Dir(group) {
		data, err := os.ReadFile(path.Join(mount, group, name))
		if err == nil || group == "/" {
			return string(data), err == nil
		}
	}
}

func count(text, name string) int {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, name+" "); ok {
			n, _ := strconv.Atoi(strings.TrimSpace(value))
			return n
		}
	}
	return 0
}
