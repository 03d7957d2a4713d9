package cgroup

import (
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// FreeTasks returns how many more threads and processes this one's group may start, or math.MaxInt if no limit can be read.
func FreeTasks(sysfs string) int { return freeTasks(sysfs+"/fs/cgroup", ownGroups()) }

func freeTasks(mount string, groups []procfs.Cgroup) int {
	own := "/"
	if i := slices.IndexFunc(groups, func(g procfs.Cgroup) bool { return slices.Contains(g.Controllers, "pids") }); i >= 0 {
		mount, own = mount+"/pids", groups[i].Path // version 1
	} else if i := slices.IndexFunc(groups, func(g procfs.Cgroup) bool { return g.HierarchyID == 0 }); i >= 0 {
		own = groups[i].Path
	}
	// The limit of every group above applies too.
	free := math.MaxInt
	for group := path.Join("/", own); ; group = path.Dir(group) {
		if limit, limited := readNumber(path.Join(mount, group, "pids.max")); limited {
			current, _ := readNumber(path.Join(mount, group, "pids.current"))
			free = min(free, limit-current)
		}
		if group == "/" {
			return free
		}
	}
}

func readNumber(file string) (int, bool) {
	text, _ := os.ReadFile(file)
	n, err := strconv.Atoi(strings.TrimSpace(string(text)))
	return n, err == nil
}
