//go:build linux

package gpuenv

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

const agentFile = "librocm-debug-agent.so.2"

// AgentEnv returns the variables to add to environ so that ROCm's runtime
// loads its debug agent, or else a gap that says why it will not.
func AgentEnv(environ []string) (add map[string]string, gap *report.Gap) {
	return agentEnv(environ, "/")
}

func agentEnv(environ []string, root string) (map[string]string, *report.Gap) {
	tools, chosen := Lookup(environ, "HSA_TOOLS_LIB")
	if chosen && !strings.Contains(tools, "librocm-debug-agent") {
		return nil, &report.Gap{
			Source: "debug_agent",
			Reason: fmt.Sprintf("the ROCm debug agent was not loaded, because HSA_TOOLS_LIB is already set to %q", tools),
			Remedy: "unset HSA_TOOLS_LIB, or add " + agentFile + " to it",
		}
	}
	path := findAgent(environ, root)
	if path == "" && !slices.ContainsFunc(strings.Fields(tools), isFile) {
		return nil, &report.Gap{
			Source: "debug_agent",
			Reason: "the ROCm debug agent was not loaded: " + agentFile + " is not on the library path or in ROCm's folder",
			Remedy: "install the rocm-debug-agent package, or set ROCM_PATH or LD_LIBRARY_PATH to where it is",
		}
	}
	// Agents before ROCm 7.0 need HSA_ENABLE_DEBUG.
	return unset(environ, []setting{{"HSA_TOOLS_LIB", path}, {"HSA_ENABLE_DEBUG", "1"}}), nil
}

// findAgent returns the name under which the command can load the agent: a
// bare one where its loader will find the file, otherwise a path.
func findAgent(environ []string, root string) string {
	under := func(patterns ...string) (dirs []string) {
		for _, pattern := range patterns {
			matches, _ := filepath.Glob(filepath.Join(root, pattern))
			slices.Reverse(matches) // the latest release first
			dirs = append(dirs, matches...)
		}
		return dirs
	}
	libraryPath, _ := Lookup(environ, "LD_LIBRARY_PATH")
	for _, dir := range filepath.SplitList(libraryPath) {
		if isFile(filepath.Join(dir, agentFile)) {
			return agentFile
		}
	}
	var dirs []string
	if rocm, _ := Lookup(environ, "ROCM_PATH"); rocm != "" {
		dirs = []string{filepath.Join(rocm, "lib"), filepath.Join(rocm, "lib64")}
	}
	dirs = append(dirs, under("usr/lib/*-linux-gnu", "usr/lib64", "usr/lib", "lib64", "lib", "usr/local/lib",
		"opt/rocm/lib", "opt/rocm*/lib", "opt/rocm*/lib64")...)
	for _, dir := range dirs {
		if path, err := filepath.Abs(filepath.Join(dir, agentFile)); err == nil && isFile(path) {
			return path
		}
	}
	return ""
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
